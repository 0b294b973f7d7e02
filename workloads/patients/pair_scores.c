// Each row is longer than the last, and the first thread keeps the short half for itself. The cure deals rows in turn.
#include "patient.h"

enum { ROWS = 4000 };

typedef struct {
    int first, end, step;
    uint64_t sum;
} Share;

NOINLINE static void *score_rows(void *argument) {
    Share *share = argument;
    uint64_t sum = 0;
    for (int row = share->first; row < share->end; row += share->step) WORK(sum, row, 240 * row);
    share->sum = sum;
    return NULL;
}

int main(int argc, char **argv) {
    Share halves[] = {{0, ROWS / 2, 1, 0}, {ROWS / 2, ROWS, 1, 0}}, turns[] = {{0, ROWS, 2, 0}, {1, ROWS, 2, 0}};
    Share *shares = is_fixed(argc, argv) ? turns : halves;
    pthread_t helper;
    require(pthread_create(&helper, NULL, score_rows, &shares[1]) == 0, "pthread_create");
    score_rows(&shares[0]);
    pthread_join(helper, NULL);
    return report(shares[0].sum + shares[1].sum);
}
