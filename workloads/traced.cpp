// Calls that a tracer could upset. It prints what each part computes, which must not depend on tracing.
// Built with -DPLUGIN, it is the library that the program loads.
#include <csetjmp>
#include <csignal>
#include <dlfcn.h>
#include <immintrin.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdexcept>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "work.h"

#ifdef PLUGIN
extern "C" FRAME long t_plugged(long x) { return x * x + 12345; }
static volatile long three = 3, at_load = t_plugged(three);
extern "C" long plugin_state() { return at_load; }
#else
extern "C" {
static int cleaned;
struct Cleaner {
    ~Cleaner() { cleaned++; }
};

FRAME long t_thrower(long x) {
    if (x % 2) throw std::runtime_error("odd");
    return x;
}
FRAME long t_tail_to_thrower(long x) { return t_thrower(x + 1000); }
FRAME long t_passer(long x) {
    Cleaner cleaner;
    return t_tail_to_thrower(x) + 1;
}

static jmp_buf escape;
FRAME long t_jumper(long depth) {
    if (depth == 0) longjmp(escape, 1);
    long below = t_jumper(depth - 1);
    NO_TAIL_CALL();
    return below + 1;
}

FRAME long t_odd(long n);
FRAME long t_even(long n) { return n == 0 ? 1 : t_odd(n - 1); }
FRAME long t_odd(long n) { return n == 0 ? 0 : t_even(n - 1); }

FRAME long t_deep(long n) {
    long below = n > 1 ? t_deep(n - 1) : 0;
    NO_TAIL_CALL();
    return below ^ (below >> 3) ^ n;
}

FRAME long t_many(long a, long b, long c, long d, long e, long f, long g, long h) { return a - b + c * d - e + f * g - h; }
FRAME double t_variadic(int count, ...) {
    va_list rest;
    va_start(rest, count);
    double sum = 0;
    while (count--) sum = sum * 2 + va_arg(rest, double);
    va_end(rest);
    return sum;
}
FRAME long double t_extended(long double x) { return x * x + 1; }
__attribute__((target("avx"))) FRAME __m256d t_vector(__m256d a, __m256d b) { return a * b + a; }
__attribute__((target("avx"))) static double vectors() {
    __m256d sum = {1, 2, 3, 4};
    for (int i = 0; i < 100000; i++) sum = t_vector(sum, __m256d{1e-6, 2e-6, 3e-6, 4e-6});
    return sum[0] + sum[1] + sum[2] + sum[3];
}

// The compiler knows which registers this leaves alone, and keeps values in them across the call.
__attribute__((noinline)) static long t_modest(long x) { return x * 1000003 + 77777; }
FRAME double registers(long n) {
    long a = n, b = n + 1, c = n * 3, d = n ^ 5, e = n - 9, f = n << 2, g = 11, h = 13, k = 17;
    double x = n, y = 0.5, z = 0.25;
    for (long i = 0; i < n; i++) {
        a += t_modest(i), b ^= a, c += b, d ^= c, e += d, f ^= e, g += f, h ^= g, k += h;
        x += y, y += z, z += 1;
    }
    return (a + b + c + d + e + f + g + h + k) % 1000003 + x + y + z;
}

// The same for every register that a call may change.
FRAME void t_nothing() { __asm__ volatile("nop; nop; nop; nop; nop"); }
FRAME long changed_registers() {
    long changes = 0;
    for (long i = 0; i < 2000000; i++)
        __asm__ volatile("sub $128, %%rsp\n"
                         ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n mov %1, %%\\r\n .endr\n"
                         ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n movq %1, %%xmm\\n\n .endr\n"
                         "call t_nothing\n"
                         ".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n xor %1, %%\\r\n or %%\\r, %0\n .endr\n"
                         ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                         "movq %%xmm\\n, %%rax\n xor %1, %%rax\n or %%rax, %0\n .endr\n"
                         "add $128, %%rsp"
                         : "+&r"(changes)
                         : "r"(i + 0x123456789)
                         : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4",
                           "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc");
    return changes;
}

static volatile long handled;
FRAME long t_busy(long x) { return x * 31 + 1234567; }
FRAME void t_handler(int) { handled = handled + (t_busy(0) != 0); }

static ucontext_t here, there;
FRAME long t_yielder(long x) {
    swapcontext(&there, &here);
    return x + 1;
}
static long yielded;
static void coroutine() {
    for (;;) yielded = t_yielder(yielded);
}

FRAME void t_sleeper() {
    usleep(20000);
    NO_TAIL_CALL();
}
static void *cancelled(void *) {
    for (Cleaner cleaner;;) t_sleeper();
}

FRAME long t_forker() {
    long child = fork();
    NO_TAIL_CALL();
    return child;
}
FRAME void *t_returner() { return __builtin_return_address(0); }
static inline long t_inlined(long x) { return x * 3; }
FRAME void t_burner() {
    burn(150);
    NO_TAIL_CALL();
}
FRAME void t_outer() {
    t_burner();
    void *volatile block = malloc(1 << 20);
    free(block);
    NO_TAIL_CALL();
}
}

int main(int argc, char **) {
    long caught = 0;
    for (long i = 0; i < 1000; i++) try {
            t_passer(i);
        } catch (const std::runtime_error &) { caught++; }
    for (volatile int i = 0; i < 100; i = i + 1)
        if (!setjmp(escape)) t_jumper(4);
    printf("%ld %d %ld %ld\n", caught, cleaned, t_even(1000000), t_deep(20000));
    printf("%ld %g %Lg\n", t_many(1, 2, 3, 4, 5, 6, 7, 8), t_variadic(10, 1., 2., 3., 4., 5., 6., 7., 8., 9., 10.), t_extended(argc));
    printf("%.17g %.17g %ld\n", __builtin_cpu_supports("avx") ? vectors() : 0, registers(100000), t_inlined(argc));
    printf("%ld\n", changed_registers());

    signal(SIGALRM, t_handler);
    itimerval often = {{0, 200}, {0, 200}}, never = {};
    setitimer(ITIMER_REAL, &often, nullptr);
    long busy = 0;
    for (long i = 0; i < 3000000; i++) busy += t_busy(i);
    setitimer(ITIMER_REAL, &never, nullptr);
    fprintf(stderr, "handled %ld\n", handled);

    static char stack[1 << 16];
    getcontext(&there);
    there.uc_stack = {stack, 0, sizeof stack};
    makecontext(&there, coroutine, 0);
    for (int i = 0; i < 50; i++) swapcontext(&here, &there);

    pthread_t thread;
    pthread_create(&thread, nullptr, cancelled, nullptr);
    usleep(50000);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    if (t_forker() == 0) _exit(t_many(7, 0, 0, 0, 0, 0, 0, 0));
    int status;
    wait(&status);
    printf("%ld %ld %d %d %d\n", busy, yielded, cleaned, WEXITSTATUS(status), t_returner() != nullptr);

    for (int round = 0; round < 2; round++) {
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        require(plugin != nullptr, "dlopen");
        printf("%ld\n", ((long (*)(long))dlsym(plugin, "t_plugged"))(round));
        dlclose(plugin);
    }
    t_outer();
}
#endif
