// Between parallel phases one thread resolves every symbol while the other waits. The cure shares that too.
#include "patient.h"

static pthread_barrier_t phase;
static int fixed;

NOINLINE static uint64_t compile_unit(uint64_t unit) {
    uint64_t sum = 0;
    WORK(sum, unit, 20000000);
    return sum;
}

NOINLINE static uint64_t resolve_symbols(uint64_t first, uint64_t count) {
    uint64_t sum = 0;
    WORK(sum, first, count);
    return sum;
}

static void *build(void *arg) {
    uint64_t id = (uintptr_t)arg, sum = 0, half = 50000000;
    for (int target = 0; target < 8; target++) {
        sum += compile_unit(target * 2 + id);
        pthread_barrier_wait(&phase);
        if (fixed) sum += resolve_symbols(id * half, half);
        else if (id == 0) sum += resolve_symbols(0, 2 * half);
        pthread_barrier_wait(&phase);
    }
    return (void *)(uintptr_t)sum;
}

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    pthread_barrier_init(&phase, NULL, 2);
    pthread_t other;
    pthread_create(&other, NULL, build, (void *)1);
    void *mine = build(NULL), *theirs;
    pthread_join(other, &theirs);
    return report((uintptr_t)mine + (uintptr_t)theirs);
}
