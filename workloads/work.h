/* What the small workloads share. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__clang__)
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

static inline double clock_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* Uses this much CPU time, however busy the machine is. */
static inline __attribute__((always_inline)) void burn(double ms) {
    for (double end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + ms; clock_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 400000; i++) __asm__ volatile("");
}

static inline void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}
