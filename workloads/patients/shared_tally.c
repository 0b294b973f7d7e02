// Each item is scored inside OpenMP's critical section. The cure only adds the score there.
#include "patient.h"

NOINLINE static uint64_t score(int item) {
    uint64_t sum = 0;
    WORK(sum, item, 5000000);
    return sum;
}

int main(int argc, char **argv) {
    int fixed = is_fixed(argc, argv);
    uint64_t tally = 0;
#pragma omp parallel for schedule(dynamic) num_threads(2)
    for (int item = 0; item < 200; item++) {
        uint64_t early = fixed ? score(item) : 0;
#pragma omp critical
        tally += fixed ? early : score(item);
    }
    return report(tally);
}
