// What the C and C++ programs share.
#pragma once
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))

INLINE int is_fixed(int argc, char **argv) { return argc > 1 && !strcmp(argv[argc - 1], "--fixed"); }
INLINE int report(uint64_t sum) { return printf("checksum %llx\n", (unsigned long long)sum) < 0; }

INLINE void require(int ok, const char *what) {
    if (ok) return;
    perror(what);
    exit(1);
}

// The i-th of a sequence of random-looking numbers.
INLINE uint64_t noise(uint64_t i) {
    i = (i ^ i >> 30) * 0xbf58476d1ce4e5b9;
    i = (i ^ i >> 27) * 0x94d049bb133111eb;
    return i ^ i >> 31;
}

// Stands for useful computation, a nanosecond or two a step. A macro, so that its lines are its user's.
#define WORK(sum, seed, steps) \
    for (uint64_t i_ = 0, s_ = (seed), n_ = (steps); i_ < n_; i_++) { \
        uint64_t x_ = (s_ + i_) * 0xbf58476d1ce4e5b9; \
        x_ = (x_ ^ x_ >> 27) * 0x94d049bb133111eb; \
        (sum) += x_ ^ x_ >> 31; \
    }

// An open file that is already unlinked.
static inline int temp_file(void) {
    const char *dir = getenv("TMPDIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/patient-XXXXXX", dir ? dir : "/var/tmp");
    int fd = mkstemp(path);
    require(fd >= 0, path);
    unlink(path);
    return fd;
}
