// Each small job gets a thread of its own. The cure calls it.
#include "patient.h"

static uint64_t total;

NOINLINE static void *run_job(void *job) {
    uint64_t sum = 0;
    WORK(sum, (uintptr_t)job, 5000);
    total += sum;
    return NULL;
}

NOINLINE static void submit(void *job) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, run_job, job) == 0, "pthread_create");
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    for (uintptr_t job = 0; job < 10000; job++) is_fixed(argc, argv) ? (void)run_job((void *)job) : submit((void *)job);
    return report(total);
}
