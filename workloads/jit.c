// A JIT compiler in miniature. It puts two functions at one address in turn, and describes them in a perf map or, given
// an argument, in a jitdump.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret
static const unsigned char COUNT[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void announce(FILE *file, int is_dump, const void *code, const char *name) {
    if (is_dump) {
        uint64_t length = 56 + strlen(name) + 1 + sizeof COUNT;
        uint64_t record[] = {length << 32, now(), 0, (uintptr_t)code, (uintptr_t)code, sizeof COUNT, now()};
        fwrite(record, sizeof record, 1, file);
        fwrite(name, strlen(name) + 1, 1, file);
        fwrite(COUNT, sizeof COUNT, 1, file);
    } else {
        fprintf(file, "%lx %zx %s\n", (unsigned long)code, sizeof COUNT, name);
    }
    fflush(file);
}

int main(int argc, char **argv) {
    (void)argv;
    char path[64];
    snprintf(path, sizeof path, argc > 1 ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    FILE *file = fopen(path, "w+");
    if (!file) return 1;
    if (argc > 1) {
        uint64_t header[] = {0x14a695444, 40 | 62ull << 32, 0, now(), 0};
        fwrite(header, sizeof header, 1, file);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
    }
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, COUNT, sizeof COUNT);
    const char *names[] = {"first script", "second script"};
    for (int nth = 0; nth < 2; nth++) {
        announce(file, argc > 1, code, names[nth]);
        for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 2;) ((void (*)(long))code)(1000000);
    }
    fclose(file);
    return unlink(path);
}
