// Scattered reads of a cold mapped file fault one page at a time. The cure reads ahead. Needs a real disk.
#include "patient.h"
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 8192, BYTES = PAGE * PAGES };

NOINLINE static uint64_t probe_records(const unsigned char *archive) {
    uint64_t sum = 0;
    for (size_t i = 0; i < PAGES; i++)
        sum += archive[i * 2731 % PAGES * PAGE];
    return sum;
}

int main(int argc, char **argv) {
    static char block[1 << 20];
    int fd = temp_file();
    memset(block, 7, sizeof block);
    for (size_t at = 0; at < BYTES; at += sizeof block) require(write(fd, block, sizeof block) > 0, "write");
    fdatasync(fd);
    uint64_t sum = 0;
    for (int query = 0; query < 3; query++) {
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        unsigned char *archive = mmap(NULL, BYTES, PROT_READ, MAP_SHARED, fd, 0);
        require(archive != MAP_FAILED, "mmap");
        madvise(archive, BYTES, is_fixed(argc, argv) ? MADV_WILLNEED : MADV_RANDOM);
        sum += probe_records(archive);
        munmap(archive, BYTES);
    }
    return report(sum);
}
