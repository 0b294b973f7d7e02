// Each step of a floating-point recurrence waits for a square root. The cure steps eight tanks together.
#include "patient.h"
#include <math.h>

enum { TANKS = 8, STEPS = 12000000 };

NOINLINE static double drain(double level, double inflow) {
    for (int step = 0; step < STEPS; step++)
        level += inflow - 0.01 * sqrt(level);
    return level;
}

NOINLINE static void drain_together(double *level) {
    for (int step = 0; step < STEPS; step++)
        for (int t = 0; t < TANKS; t++) level[t] += (t + 1) - 0.01 * sqrt(level[t]);
}

int main(int argc, char **argv) {
    double level[TANKS] = {1, 1, 1, 1, 1, 1, 1, 1}, sum = 0;
    if (is_fixed(argc, argv)) drain_together(level);
    else
        for (int t = 0; t < TANKS; t++) level[t] = drain(level[t], t + 1);
    for (int t = 0; t < TANKS; t++) sum += level[t];
    return report((uint64_t)sum);
}
