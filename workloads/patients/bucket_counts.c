// Two threads' histograms are interleaved, and written with plain stores. The cure separates them.
#include "patient.h"

enum { BINS = 64 };
static _Alignas(128) uint64_t counts[4 * BINS];
static int fixed;

NOINLINE static void tally(uint64_t *mine, size_t stride) {
    for (uint64_t i = 0; i < 60000000; i++)
        mine[noise(i) % BINS * stride]++;
}

static void *worker(void *arg) {
    size_t id = (size_t)arg;
    tally(counts + (fixed ? id * 3 * BINS : id), fixed ? 1 : 2);
    return NULL;
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    pthread_t threads[2];
    for (size_t t = 0; t < 2; t++) pthread_create(&threads[t], NULL, worker, (void *)t);
    for (size_t t = 0; t < 2; t++) pthread_join(threads[t], NULL);
    uint64_t sum = 0;
    for (int i = 0; i < 4 * BINS; i++) sum += counts[i] * counts[i];
    return report(sum);
}
