/* Every kind of branch, in a few thousand instructions that are the same on any machine. It uses no library.
 * Build with: -static -nostdlib -fno-stack-protector -Wl,-e,start */
#define KEEP __attribute__((noinline))

static volatile int sink;

static inline __attribute__((always_inline)) void system_call(long number) {
    __asm__ volatile("syscall; nop" : "+a"(number) : "D"(0L) : "rcx", "r11", "memory");
}

KEEP static void even(int n) { sink += n; }

KEEP static void odd(int n) {
    for (int i = 0; i < n % 7; i++) sink ^= i;
}

/* It goes deeper than the 64 calls that a CPU remembers. */
KEEP static void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    sink++;
}

KEEP static void choose(int n) {
    switch (n % 6) {
    case 0: sink += 3; break;
    case 1: sink *= 5; break;
    case 2: sink -= 7; break;
    case 3: odd(n); break;
    case 4: system_call(39); break;
    default: sink = 1;
    }
}

static void (*volatile handlers[])(int) = {even, odd};

void start(void) {
    for (int i = 0; i < 60; i++) {
        handlers[i % 2](i);
        choose(i);
    }
    descend(70);
    system_call(60);
}
