/* Uses the C harness: a short chain of multiplications, a long one, and one whose result is not kept. */
#include "whyslow_bench.h"

static unsigned long long chain(long steps, unsigned long long x) {
    while (steps--) x = x * x + 1;
    return x;
}

static void kept(void *steps, size_t calls) {
    while (calls--) WHYSLOW_KEEP(chain(*(long *)steps, calls));
}

static void dropped(void *steps, size_t calls) {
    (void)steps;
    while (calls--) (void)(calls * 3);
}

int main(int argc, char **argv) {
    long few = 200, many = 4000;
    whyslow_benchmark all[] = {
        {"short", kept, NULL, &few, 200},
        {"long", kept, NULL, &many, 4000},
        {"dropped", dropped, NULL, &few, 0},
    };
    return whyslow_bench(argc, argv, all, 3);
}
