// Thirty-two handlers format trace messages that are then dropped. The cure checks the level first.
#include "patient.h"

static int fixed;
static volatile int verbose;

INLINE void trace(const char *who, uint64_t id, uint64_t state) {
    if (fixed && !verbose) return;
    char text[128];
    snprintf(text, sizeof text, "%-12s id=%lu state=%016lx load=%.3f", who, id, state, id / 7.0);
    if (verbose) puts(text);
}

#define HANDLER(n) \
    NOINLINE static uint64_t handle_##n(uint64_t id) { \
        uint64_t state = 0; \
        WORK(state, id * n, 60); \
        trace(__func__, id, state); \
        return state; \
    }
#define EIGHT(X, p) X(p##0) X(p##1) X(p##2) X(p##3) X(p##4) X(p##5) X(p##6) X(p##7)
#define ALL(X) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4)
#define CALL(n) sum += handle_##n(id);
ALL(HANDLER)

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    uint64_t sum = 0;
    for (uint64_t id = 0; id < 40000; id++) { ALL(CALL) }
    return report(sum);
}
