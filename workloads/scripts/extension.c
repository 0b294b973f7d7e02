// A native library for mix.py, which calls it through ctypes.
#include <stdint.h>

uint64_t native_spin(uint64_t laps) {
    volatile uint64_t sum = 0;
    for (uint64_t lap = 0; lap < laps; lap++) sum += lap;
    return sum;
}

void native_caller(void (*callback)(void)) {
    callback();
    __asm__ volatile("");
}
