// What an injected library can spoil without ever failing a call. Usage: agent_corners CASE. With -DPLUGIN, its plugin.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static void *volatile kept;

static void in_thread(void *(*body)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, NULL);
    pthread_join(thread, NULL);
}

#ifdef PLUGIN
static void *first_use(void *unused) { return kept = aligned_alloc(64, 4096), unused; }

// The loader's lock is held all through this.
__attribute__((constructor)) static void start(void) { in_thread(first_use); }

long answer = 42;
long relocated(void) { return answer; }
#else
// The loader finds the plugin by the search path of whoever calls it, and these leave that to a jump.
FRAME void *load_now(const char *name) { return dlopen(name, RTLD_NOW); }
FRAME void *load_plugin(const char *name) { return load_now(name + 2); }

FRAME void in_child(void) { kept = malloc(20000); }
FRAME void counted(void) { kept = malloc(100), free(kept); }

static void *spawns_first(void *unused) {
    if (system("true") != 0) abort();
    for (int round = 0; round < 20; round++, usleep(60000))
        for (int nth = 0; nth < 1000; nth++) counted();
    return unused;
}

static void churn(void) {
    for (int nth = 0; nth < 100; nth++) kept = malloc(100000), free(kept);
}

// No unwind table knows of this switch, and a guard page may lie above the new stack.
FRAME void on_stack(char *top) {
    __asm__ volatile("mov %%rsp, %%rbx; mov %0, %%rsp; call *%1; mov %%rbx, %%rsp" : : "r"(top), "r"(churn)
                     : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "memory", "cc");
}

int main(int count, char **arguments) {
    alarm(20);
    const char *wanted = count > 1 ? arguments[1] : "";
    if (!strcmp(wanted, "forks")) {
        for (int nth = 0; nth < 1000; nth++, wait(NULL))
            if (fork() == 0) in_child(), _exit(0);
    } else if (!strcmp(wanted, "spawns")) {
        if (fork() == 0) spawns_first(NULL), _exit(0);
        in_thread(spawns_first);
        wait(NULL);
    } else {
        dlopen("absent.so", RTLD_NOW);
        char *region = mmap(NULL, 17 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        printf("an error is pending: %d\n", dlerror() != NULL);
        long (*relocated)(void) = (long (*)(void))dlsym(load_plugin("./libcorners.so"), "relocated");
        printf("%ld\n", relocated());
        mprotect(region, 17 * 4096, PROT_READ | PROT_WRITE);
        feclearexcept(FE_ALL_EXCEPT);
        on_stack(region + 16 * 4096);
        mprotect(region + 16 * 4096, 4096, PROT_NONE);
        on_stack(region + 16 * 4096);
        printf("inexact: %d\n", fetestexcept(FE_INEXACT) != 0);
        struct timespec now;
        for (int nth = 0; nth < 10; nth++) clock_gettime(CLOCK_MONOTONIC, &now);
    }
}
#endif
