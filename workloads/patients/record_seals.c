// A bitwise CRC is inlined into thirty-two record writers. The cure is a table.
#include "patient.h"

static uint32_t table[256];
static int fixed;

INLINE uint32_t crc_byte(uint32_t crc) {
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
    return crc;
}

#define WRITER(n) \
    NOINLINE static uint32_t seal_##n(uint32_t id) { \
        uint32_t sum = 0; \
        for (uint32_t i = 0; i < 256; i++) { \
            uint32_t v = id + i * n; \
            sum += fixed ? v >> 8 ^ table[v & 255] : crc_byte(v); \
        } \
        return sum; \
    }
#define EIGHT(X, p) X(p##0) X(p##1) X(p##2) X(p##3) X(p##4) X(p##5) X(p##6) X(p##7)
#define ALL(X) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4)
#define CALL(n) sum += seal_##n(id);
ALL(WRITER)

int main(int argc, char **argv) {
    fixed = is_fixed(argc, argv);
    for (uint32_t i = 0; i < 256; i++) table[i] = crc_byte(i);
    uint64_t sum = 0;
    for (uint32_t id = 0; id < 20000; id++) { ALL(CALL) }
    return report(sum);
}
