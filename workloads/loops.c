// Compiled loops whose slow line is known, and look-alikes that must not be accused.
// Usage: loops NAME. A comment that starts with `slow:` marks the line, and names the cause.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LOOP __attribute__((noinline)) uint64_t
// Keeps a branch a branch.
#define KEEP(value) __asm__ volatile("" : "+r"(value))

enum { SMALL = 2048, NOISE = 1 << 17, BIG = 1 << 25 };
static uint64_t small[SMALL], *big, shared;
static uint8_t noise[NOISE], sorted[NOISE], alternating[NOISE];
double weights[SMALL];
static volatile uint64_t modulus = 1000003;

static inline uint64_t mix(uint64_t x) {
    x = (x + 1) * 0x9e3779b97f4a7c15u;
    return (x ^ (x >> 31)) * 0xd6e8feb86659fd93u >> 7;
}

static inline uint64_t reduce(uint64_t value, uint64_t by) {
    return value % by; // slow: remainders divide
}

LOOP remainders(uint64_t seed) {
    uint64_t by = modulus, sum = 0;
    for (int i = 0; i < SMALL; i++) {
        uint64_t value = small[i] ^ seed;
        value = reduce(value, by);
        sum += value ^ (value >> 3);
    }
    return sum;
}

LOOP lengths(uint64_t seed) {
    double sum = 0;
    for (int i = 0; i < SMALL; i++) {
        double x = (double)(int32_t)(small[i] ^ seed);
        double length = __builtin_sqrt(x * x + 1); // slow: lengths divide
        sum += length * 0.5;
    }
    return (uint64_t)sum;
}

// A divide and a miss in one loop: the miss costs far more.
LOOP lookups(uint64_t seed) {
    uint64_t sum = 0, at = seed % BIG;
    for (int i = 0; i < SMALL; i++) {
        sum += small[i] / modulus;
        uint64_t found = big[at]; // slow: lookups cache-miss
        KEEP(found);
        at = (found + i) % BIG;
    }
    return sum + at;
}

LOOP histogram(uint64_t seed) {
    for (int i = 0; i < SMALL; i++) {
        uint64_t slot = mix(seed * SMALL + i) % BIG;
        big[slot] += 1; // slow: histogram cache-miss
    }
    return seed;
}

LOOP sweep(uint64_t seed) {
    for (size_t i = 0; i < BIG; i += 8)
        seed += big[i]; // slow: sweep cache-miss
    return seed;
}

static inline uint64_t split(const uint8_t *bytes, uint64_t low) {
    uint64_t high = 0;
    for (int i = 0; i < NOISE; i++) {
        uint64_t byte = bytes[i];
        if (byte & 128) { // slow: coin_flips branch-mispredict
            high += byte;
            KEEP(high);
        } else {
            low ^= byte;
            KEEP(low);
        }
    }
    return low + high;
}

LOOP coin_flips(uint64_t seed) { return split(noise, seed); }
LOOP sorted_flips(uint64_t seed) { return split(sorted, seed); }
LOOP alternating_flips(uint64_t seed) { return split(alternating, seed); }

static inline uint64_t keep(const uint8_t *bytes, uint64_t kept) {
    for (int i = 0; i < NOISE; i++)
        if (bytes[i] >= 128) // slow: filter branch-mispredict
            ((uint8_t *)small)[kept++ % SMALL] = bytes[i];
    return kept;
}

LOOP filter(uint64_t seed) { return keep(noise, seed); }
LOOP sorted_filter(uint64_t seed) { return keep(sorted, seed); }
LOOP alternating_filter(uint64_t seed) { return keep(alternating, seed); }

#define OPERATION(n) static LOOP operation_##n(uint64_t a, uint64_t b) { return (a ^ b) + n; }
OPERATION(1) OPERATION(2) OPERATION(3) OPERATION(4)
static uint64_t (*volatile operations[])(uint64_t, uint64_t) = {operation_1, operation_2, operation_3, operation_4};

static inline uint64_t apply(const uint8_t *codes, uint64_t value) {
    for (int i = 0; i < NOISE; i++)
        value = operations[codes[i] >> 6](value, i); // slow: dispatch branch-mispredict
    return value;
}

LOOP dispatch(uint64_t seed) { return apply(noise, seed); }
LOOP sorted_dispatch(uint64_t seed) { return apply(sorted, seed); }

LOOP checksum(uint64_t hash) {
    uint64_t sum = 0;
    for (int i = 0; i < SMALL; i++) {
        hash ^= small[i];
        hash *= 0x100000001b3u; // slow: checksum dependency-chain
        sum += small[i] >> 5;
    }
    return hash + sum;
}

LOOP total(uint64_t seed) {
    double sum = (double)seed;
    for (int i = 0; i < SMALL; i++)
        sum += weights[i]; // slow: total dependency-chain
    return (uint64_t)sum;
}

LOOP counts(uint64_t seed) {
    for (int i = 0; i < SMALL; i++) {
        seed += small[i] >> 3;
        __atomic_fetch_add(&shared, 1, __ATOMIC_SEQ_CST); // slow: counts atomic
    }
    return seed;
}

LOOP patches(uint64_t seed) {
    static volatile union { uint8_t bytes[8]; uint64_t word; } header;
    for (int i = 0; i < SMALL; i++) {
        header.bytes[1] = (uint8_t)seed;
        uint64_t word = header.word; // slow: patches store-forward
        KEEP(word);
        seed += word >> 8;
    }
    return seed;
}

LOOP plain(uint64_t seed) {
    uint64_t sum = 0;
    for (int i = 0; i < SMALL; i++) sum += mix(small[i] + seed) & 255;
    return sum;
}

#define NAMED(loop) {#loop, loop}
static const struct { const char *name; uint64_t (*run)(uint64_t); } LOOPS[] = {
    NAMED(remainders), NAMED(lengths), NAMED(lookups), NAMED(histogram), NAMED(sweep), NAMED(coin_flips),
    NAMED(sorted_flips), NAMED(alternating_flips), NAMED(filter), NAMED(sorted_filter), NAMED(alternating_filter),
    NAMED(dispatch), NAMED(sorted_dispatch), NAMED(checksum), NAMED(total), NAMED(counts), NAMED(patches), NAMED(plain),
};

int main(int argc, char **argv) {
    for (int i = 0; i < SMALL; i++) small[i] = mix(i);
    for (int i = 0; i < NOISE; i++) noise[i] = mix(i) >> 20, sorted[i] = i / (NOISE / 256), alternating[i] = i % 2 * 255;
    for (size_t n = 0; argc == 2 && n < sizeof LOOPS / sizeof *LOOPS; n++) {
        if (strcmp(argv[1], LOOPS[n].name) != 0) continue;
        if (strstr("lookups histogram sweep", argv[1])) {
            if (!(big = malloc(BIG * sizeof *big))) return 1;
            for (size_t i = 0; i < BIG; i++) big[i] = mix(i);
        }
        uint64_t sum = 0, round = 0;
        for (clock_t end = clock() + CLOCKS_PER_SEC * 6 / 10; clock() < end;)
            for (int batch = 0; batch < 8; batch++) sum += LOOPS[n].run(round++);
        return sum == 1;
    }
    fputs("usage: loops NAME\n", stderr);
    return 2;
}
