// Four distinct, cache-resident stages of about equal cost, for the healthy C and C++ programs.
#pragma once
#include "patient.h"

enum { BLOCK = 2048 };

NOINLINE static void decode(uint32_t *block, uint32_t seed) {
    for (uint32_t i = 0, n = block[0]; i < n; i++) block[i + 1] = (seed + i) * 2654435761u ^ (seed + i) >> 3;
}

NOINLINE static void quantise(uint32_t *block) {
    for (uint32_t i = 1, n = block[0]; i <= n; i++) block[i] = (block[i] >> 9) * 5 + (block[i] & 31);
}

NOINLINE static void whiten(uint32_t *block) {
    for (uint32_t i = 1, n = block[0]; i <= n; i++) block[i] = __builtin_bswap32(block[i] ^ block[i] << 7) + i;
}

NOINLINE static uint64_t digest(const uint32_t *block) {
    uint64_t sum = 0;
    for (uint32_t i = 1, n = block[0]; i <= n; i++) sum += (block[i] ^ block[i] >> 11) * (uint64_t)i;
    return sum;
}

// A few microseconds for each block.
static inline uint64_t process(uint32_t seed, int blocks) {
    uint32_t block[BLOCK + 1] = {BLOCK};
    uint64_t sum = 0;
    for (int i = 0; i < blocks; i++) {
        decode(block, seed + i);
        quantise(block);
        whiten(block);
        sum += digest(block);
    }
    return sum;
}
