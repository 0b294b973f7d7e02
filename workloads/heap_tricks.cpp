// Allocates in every awkward place. With "crash" it ends by a signal; with "spin" it keeps allocating for a second.
#include <cerrno>
#include <csignal>
#include <cstring>
#include <dlfcn.h>
#include <memory>
#include <new>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#include "work.h"

struct Node { long fields[5]; };
struct Shot { int samples[3]; };
static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 2;

FRAME __attribute__((constructor)) void before_main() { kept = malloc(11); }
FRAME void in_child() { kept = malloc(22); }
FRAME void in_handler(int) { kept = malloc(33); }
FRAME void in_destructor(void *) { kept = malloc(44); }
FRAME void for_another_thread() { kept = malloc(55); }
FRAME void typed_pointer() { kept = std::make_unique<Node>().release(); }

FRAME void typed_vector() {
    std::vector<Shot> shots(100);
    __asm__ volatile("" : : "r"(shots.data()) : "memory");
}

FRAME void resized() {
    kept = realloc(nullptr, 100);
    errno = 0;
    void *refused = realloc(kept, too_much);
    require(refused == nullptr && errno == ENOMEM, "a failing realloc");
    free(refused);
    kept = realloc(malloc(7), 0);
}

FRAME void aligned() { kept = new (std::align_val_t(256)) char[512]; }

FRAME void mapped() {
    char *pages = (char *)mmap(nullptr, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(munmap(pages + 4096, 4096) == 0, "munmap");
}

FRAME void churn(int times) {
    for (int i = 0; i < times; i++) {
        void *volatile block = malloc(64);
        free(block);
    }
}

static void *cancelled(void *) {
    struct Cleanup { ~Cleanup() { puts("cleaned up"); } } cleanup;
    for (;;) churn(100), pthread_testcancel();
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    pthread_t thread;
    pthread_create(&thread, nullptr, cancelled, nullptr);
    for (int i = 0; i < 20; i++) {
        if (fork() == 0) in_child(), _exit(0);
        wait(nullptr);
    }
    pthread_cancel(thread);
    pthread_join(thread, nullptr);

    signal(SIGUSR1, in_handler);
    raise(SIGUSR1);
    pthread_key_t key;
    pthread_key_create(&key, in_destructor);
    std::thread([key] { pthread_setspecific(key, &key); }).join();
    for_another_thread();
    std::thread([] { free(kept); }).join();
    try {
        kept = new char[too_much];
    } catch (const std::bad_alloc &) {
        puts("caught");
    }
    require(dlerror() == nullptr && dlclose(dlopen("libm.so.6", RTLD_NOW)) == 0, "dlclose");
    typed_pointer(), typed_vector(), resized(), aligned(), mapped();

    puts("ready");
    fflush(stdout);
    if (strcmp(mode, "crash") == 0) raise(SIGKILL);
    for (double end = clock_ms(CLOCK_MONOTONIC) + 1000; strcmp(mode, "spin") == 0 && clock_ms(CLOCK_MONOTONIC) < end;) churn(1000);
    puts("done");
}
