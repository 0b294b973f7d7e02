// In each step OpenMP gives one thread all the long rows, and the other spins at the barrier. The cure deals them out.
#include "patient.h"
#include <omp.h>

NOINLINE static uint64_t relax_row(int row) {
    uint64_t sum = 0;
    WORK(sum, row, row < 100 ? 10000 : 120000);
    return sum;
}

int main(int argc, char **argv) {
    omp_set_schedule(is_fixed(argc, argv) ? omp_sched_dynamic : omp_sched_static, 0);
    uint64_t sum = 0;
    for (int step = 0; step < 100; step++) {
#pragma omp parallel for schedule(runtime) num_threads(2) reduction(+ : sum)
        for (int row = 0; row < 200; row++) sum += relax_row(row);
    }
    return report(sum);
}
