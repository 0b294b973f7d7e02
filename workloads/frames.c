/* Spends 100 ms in each kind of frame that trips up unwinders. */
#include <string.h>

#include "work.h"

/* Mostly prologues, epilogues and PLT stubs. */
FRAME int tiny(const char *text, int depth) {
    int length = (int)strlen(text);
    return depth ? length + tiny(text, depth - 1) + (int)strlen(text + 1) : length;
}

FRAME void in_stubs(void) {
    for (double end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + 100; clock_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 10000; i++) tiny("ab", 3);
}

FRAME void in_vdso(void) {
    for (double end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + 100; clock_ms(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 5000; i++) clock_ms(CLOCK_MONOTONIC);
}

FRAME void leaf(void) { burn(100); }

FRAME void realigned(size_t bytes) {
    _Alignas(128) char aligned[128] = {0};
    char sized[bytes];
    memset(sized, 0, bytes);
    __asm__ volatile("" : : "r"(aligned), "r"(sized) : "memory");
    leaf();
    NO_TAIL_CALL();
}

FRAME _Noreturn void never_returns(void) {
    burn(100);
    exit(0);
}

FRAME _Noreturn void ends_with_a_call(void) { never_returns(); }

FRAME void follows_the_call(void) { NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    (void)argv;
    in_stubs();
    in_vdso();
    realigned((size_t)argc * 1000);
    ends_with_a_call();
}
