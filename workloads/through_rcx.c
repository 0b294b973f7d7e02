// Unpredictable calls through rcx, with the flags that a system call leaves in r11. It never enters the kernel.
#include <stdlib.h>

__attribute__((noinline)) static long add(long x) { return x + 1; }
__attribute__((noinline)) static long triple(long x) { return x * 3; }

int main(void) {
    static long (*steps[1 << 16])(long);
    for (int i = 0; i < 1 << 16; i++) steps[i] = rand() & 1 ? add : triple;
    long x = 0;
    for (int i = 0; i < 1 << 26; i++)
        __asm__ volatile("mov $0x246, %%r11; mov %0, %%rdi; call *%%rcx" : "+a"(x) : "c"(steps[i & 0xffff]) : "rdi", "r11");
    return x == 42;
}
