// After each parallel step, the first worker alone totals the results. The cure shares that too.
#include "patient.h"

enum { STEPS = 100, TOTALS = 8000000 };

static pthread_barrier_t step_done;
static int is_shared;

NOINLINE static uint64_t advance(int step) {
    uint64_t sum = 0;
    WORK(sum, step, 3000000);
    return sum;
}

NOINLINE static uint64_t total_up(uint64_t first, uint64_t count) {
    uint64_t sum = 0;
    WORK(sum, first, count);
    return sum;
}

static void *work(void *argument) {
    uintptr_t worker = (uintptr_t)argument, sum = 0;
    for (int step = 0; step < STEPS; step++) {
        sum += advance(step);
        pthread_barrier_wait(&step_done);
        if (is_shared) sum += total_up(worker * TOTALS / 2, TOTALS / 2);
        else if (worker == 0) sum += total_up(0, TOTALS);
        pthread_barrier_wait(&step_done);
    }
    return (void *)sum;
}

int main(int argc, char **argv) {
    is_shared = is_fixed(argc, argv);
    pthread_barrier_init(&step_done, NULL, 2);
    pthread_t workers[2];
    for (uintptr_t i = 0; i < 2; i++) require(pthread_create(&workers[i], NULL, work, (void *)i) == 0, "pthread_create");
    uint64_t sum = 0;
    for (int i = 0; i < 2; i++) {
        void *part;
        pthread_join(workers[i], &part);
        sum += (uintptr_t)part;
    }
    return report(sum);
}
