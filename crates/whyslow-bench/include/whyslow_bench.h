/* Microbenchmarks for C and C++, with GCC or Clang. Link with -lm. docs/benchmarks.md has an example.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef WHYSLOW_BENCH_H
#define WHYSLOW_BENCH_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Makes the compiler work `value` out, and assume that any memory may have been read or changed. */
#define WHYSLOW_KEEP(value) __asm__ volatile("" : : "g"(value) : "memory")

typedef struct {
    const char *name;
    /* Does the work `calls` times. */
    void (*run)(void *context, size_t calls);
    /* Builds inputs for that many calls, untimed. May be null. */
    void (*prepare)(void *context, size_t calls);
    void *context;
    /* What one call handles, for a throughput. May be 0. */
    double items;
} whyslow_benchmark;

enum { WHYSLOW_LEAST_ROUNDS = 12, WHYSLOW_MOST_ROUNDS = 500, WHYSLOW_MOST_CALLS = 1 << 20 };

static inline double whyslow_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* All that is timed runs under this name, by which a profile finds it. */
static __attribute__((noinline, unused)) void whyslow_measured_region(const whyslow_benchmark *it, size_t calls) {
    it->run(it->context, calls);
    WHYSLOW_KEEP(calls);
}

static inline double whyslow_batch(const whyslow_benchmark *it, size_t calls) {
    if (it->prepare) it->prepare(it->context, calls);
    double start = whyslow_now();
    whyslow_measured_region(it, calls);
    return whyslow_now() - start;
}

static inline void whyslow_nothing(void *context, size_t calls) {
    while (calls--) WHYSLOW_KEEP(context);
}

/* The least time of a batch that does nothing. With no calls, that is the timer's own. */
static inline double whyslow_empty(size_t calls) {
    whyslow_benchmark empty = {"", whyslow_nothing, NULL, NULL, 0};
    double least = INFINITY;
    for (int nth = 0; nth < 50; nth++) least = fmin(least, whyslow_batch(&empty, calls));
    return least;
}

/* The calls that twice fill 0.2 ms, or 2 ms with their inputs. */
static inline size_t whyslow_calibrate(const whyslow_benchmark *it) {
    size_t calls = 1;
    for (int filled = 0; filled < 2 && calls < WHYSLOW_MOST_CALLS;) {
        double start = whyslow_now();
        filled = whyslow_batch(it, calls) >= 2e5 || whyslow_now() - start >= 2e6 ? filled + 1 : 0;
        if (!filled) calls *= 2;
    }
    return calls;
}

static inline void *whyslow_allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) abort();
    return memory;
}

static inline int whyslow_order(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Prints Hodges and Lehmann's ratio, with Wilcoxon's interval. */
static inline void whyslow_compare(const double *first, const double *second, size_t rounds, double error) {
    size_t count = 0;
    double *means = (double *)whyslow_allocate(rounds * rounds, sizeof(double)), z = 0;
    for (size_t a = 0; a < rounds; a++)
        for (size_t b = a; b < rounds; b++) means[count++] = sqrt(second[a] / first[a] * second[b] / first[b]);
    qsort(means, count, sizeof(double), whyslow_order);
    while (erfc(z / sqrt(2.0)) > error) z += 0.01;
    double trim = (double)count / 2 - z * sqrt((double)count * (2 * (double)rounds + 1) / 12) - 0.5;
    double low = trim < 0 ? 0 : means[(size_t)trim], high = trim < 0 ? INFINITY : means[count - 1 - (size_t)trim];
    const char *verdict = low > 1 ? "slower" : high < 1 ? "faster" : low > 0.995 && high < 1.005 ? "same" : "undecided";
    printf("  %s: %.3fx  (%.3f to %.3f)", verdict, means[count / 2], low, high);
    free(means);
}

static inline void whyslow_report(const whyslow_benchmark *it, const double *times, size_t rounds) {
    double sorted[WHYSLOW_MOST_ROUNDS];
    qsort(memcpy(sorted, times, rounds * sizeof(double)), rounds, sizeof(double), whyslow_order);
    double median = sorted[rounds / 2];
    printf("%-28s %12.2f ns +-%4.1f%%", it->name, median, 50 * (sorted[rounds * 3 / 4] - sorted[rounds / 4]) / median);
    if (it->items > 0) printf("  %10.4g items/s", it->items * 1e9 / median);
    if (sorted[0] < 1.5 * whyslow_empty(20000) / 20000) printf("  warning: probably optimised away; see WHYSLOW_KEEP");
}

static inline void whyslow_measure(const whyslow_benchmark *all, size_t count, double seconds) {
    size_t *calls = (size_t *)whyslow_allocate(2 * count, sizeof(size_t)), *order = calls + count, rounds = 0;
    double *times = (double *)whyslow_allocate(count * WHYSLOW_MOST_ROUNDS, sizeof(double));
    for (size_t nth = 0; nth < count; nth++) calls[order[nth] = nth] = whyslow_calibrate(&all[nth]);
    double timer = whyslow_empty(0), start = whyslow_now();
    unsigned seed = (unsigned)getpid();
    for (; rounds < WHYSLOW_LEAST_ROUNDS || (rounds < WHYSLOW_MOST_ROUNDS && whyslow_now() - start < seconds * 1e9); rounds++)
        for (size_t left = count; left > 0; left--) {
            size_t pick = (size_t)rand_r(&seed) % left, nth = order[pick];
            order[pick] = order[left - 1], order[left - 1] = nth;
            times[nth * WHYSLOW_MOST_ROUNDS + rounds] = fmax(whyslow_batch(&all[nth], calls[nth]) - timer, 1) / (double)calls[nth];
        }
    for (size_t nth = 0; nth < count; nth++) {
        whyslow_report(&all[nth], times + nth * WHYSLOW_MOST_ROUNDS, rounds);
        if (nth > 0) whyslow_compare(times, times + nth * WHYSLOW_MOST_ROUNDS, rounds, 0.045 / (double)(count - 1));
        putchar('\n');
    }
    free(calls), free(times);
}

/* Runs `program` again under whyslow for one benchmark. Returns whether that worked. */
static inline int whyslow_annotate(const char *program, const char *name) {
    const char *script = "d=$(mktemp -d) || exit; trap 'rm -r \"$d\"' EXIT; "
                         "whyslow record --rate 4000 -o \"$d/p\" -- \"$0\" --repeat \"$1\" && "
                         "whyslow annotate --focus whyslow_measured_region \"$d/p\"";
    printf("\n%s\n", name), fflush(stdout);
    int status = 1;
    pid_t child = fork();
    if (child == 0) execl("/bin/sh", "sh", "-c", script, program, name, (char *)NULL), _exit(127);
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* Compares each of `all` with the first, or does what the arguments ask. Returns a status for `main`. */
static inline int whyslow_bench(int argc, char **argv, const whyslow_benchmark *all, size_t count) {
    if (argc == 2 && !strcmp(argv[1], "--annotate")) {
        for (size_t nth = 0; nth < count; nth++)
            if (!whyslow_annotate(argv[0], all[nth].name)) return 2;
    } else if (argc == 3 && !strcmp(argv[1], "--repeat")) {
        for (size_t nth = 0; nth < count; nth++) {
            if (strcmp(argv[2], all[nth].name)) continue;
            size_t calls = whyslow_calibrate(&all[nth]);
            for (double end = whyslow_now() + 2e9; whyslow_now() < end;) whyslow_batch(&all[nth], calls);
        }
    } else if (argc < 2 || (argc == 3 && !strcmp(argv[1], "--budget") && atof(argv[2]) > 0)) {
        if (count > 0) whyslow_measure(all, count, argc == 3 ? atof(argv[2]) : 1);
    } else {
        fprintf(stderr, "usage: %s [--budget SECONDS | --annotate | --repeat NAME]\n", argv[0]);
        return 2;
    }
    return 0;
}

#endif
