/* Spends 300 ms in small system calls, then 300 ms in page faults. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

enum { BYTES = 8 << 20 };

FRAME void reads(int fd) {
    static char block[16 << 10];
    for (int i = 0; i < 2000; i++) require(read(fd, block, sizeof block) > 0, "read");
}

FRAME void touches(volatile char *pages) {
    for (int at = 0; at < BYTES; at += 4096) pages[at] = 1;
}

int main(void) {
    int zero = open("/dev/zero", O_RDONLY);
    while (clock_ms(CLOCK_THREAD_CPUTIME_ID) < 300) reads(zero);
    while (clock_ms(CLOCK_THREAD_CPUTIME_ID) < 600) {
        char *pages = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(pages, BYTES, MADV_NOHUGEPAGE);
        touches(pages);
        munmap(pages, BYTES);
    }
    return 0;
}
