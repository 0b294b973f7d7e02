// Healthy: a 60 Hz loop that finishes each frame early and sleeps until the next.
#include "stages.h"

enum { SECOND = 1000000000, FRAMES = 66 };

static void await_tick(struct timespec *deadline) {
    deadline->tv_nsec += SECOND / 60;
    if (deadline->tv_nsec >= SECOND) {
        deadline->tv_nsec -= SECOND;
        deadline->tv_sec++;
    }
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, deadline, NULL);
}

int main(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    uint64_t sum = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        int sprites = 1000 + noise(frame) % 300;
        sum += process(frame, sprites);
        await_tick(&deadline);
    }
    return report(sum);
}
