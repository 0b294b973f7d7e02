// Healthy: a 200 Hz loop whose every step takes the same short time.
#include "patient.h"

enum { SECOND = 1000000000, RATE = 200 };

int main(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    uint64_t sum = 0;
    for (int step = 0; step < RATE; step++) {
        WORK(sum, step, 90000);
        deadline.tv_nsec += SECOND / RATE;
        deadline.tv_sec += deadline.tv_nsec / SECOND;
        deadline.tv_nsec %= SECOND;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
    }
    return report(sum);
}
