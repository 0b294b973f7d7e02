// A big calloc for each scan comes fresh from the kernel. The cure clears one buffer and reuses it.
#include "patient.h"

enum { CELLS = 10 << 20, STRIDE = 256 };

NOINLINE static uint64_t scatter_points(uint32_t *grid, uint64_t scan) {
    uint64_t sum = 0;
    for (size_t cell = 0; cell < CELLS; cell += STRIDE)
        sum += grid[cell] = (uint32_t)noise(scan + cell);
    return sum;
}

int main(int argc, char **argv) {
    int fixed = is_fixed(argc, argv);
    uint32_t *grid = NULL;
    uint64_t sum = 0;
    for (int scan = 0; scan < 60; scan++) {
        if (fixed && grid) {
            memset(grid, 0, CELLS * sizeof *grid);
        } else {
            free(grid);
            grid = calloc(CELLS, sizeof *grid);
            if (!grid) abort();
        }
        sum += scatter_points(grid, scan);
    }
    free(grid);
    return report(sum);
}
