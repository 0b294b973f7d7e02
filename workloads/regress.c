/* Two steps. The second one's work, sleep and allocations can be raised.
 * Usage: regress STEADY_ITERATIONS GROWING_ITERATIONS [SLEEP_MS [MEGABYTES]] */
#include "work.h"

#define SPIN(n)                             \
    for (uint64_t i = (n), x = 1; i; i--) { \
        x = x * 6364136223846793005u + 1;   \
        __asm__ volatile("" : "+r"(x));     \
    }

FRAME void steady(uint64_t iterations) { SPIN(iterations) }

FRAME void growing(uint64_t iterations, long sleep_ms, long megabytes) {
    SPIN(iterations)
    if (sleep_ms) nanosleep(&(struct timespec){sleep_ms / 1000, sleep_ms % 1000 * 1000000}, NULL);
    for (long block = 0; block < 100 * megabytes; block++) {
        void *volatile bytes = malloc(10000);
        free(bytes);
    }
}

int main(int argc, char **argv) {
    require(argc > 2, "too few arguments");
    steady(atof(argv[1]));
    growing(atof(argv[2]), argc > 3 ? atol(argv[3]) : 0, argc > 4 ? atol(argv[4]) : 0);
    return 0;
}
