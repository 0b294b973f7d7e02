// Hard cases for a recorder: storm processes|threads|loading COUNT. It prints how many of its pieces of work came out right.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t all_started;

static long work(void) {
    volatile long sum = 0;
    for (long nth = 0; nth < 200000; nth++) sum += nth;
    return sum == 19999900000;
}

static void *in_thread(void *unused) {
    pthread_barrier_wait(&all_started);
    for (int round = 0; round < 10; round++)
        if (!work() || usleep(100000)) return unused;
    return &all_started;
}

static long threads(int count) {
    pthread_t *all = calloc(count, sizeof *all);
    long right = 0;
    if (!all) return 0;
    pthread_barrier_init(&all_started, NULL, count);
    for (int nth = 0; nth < count; nth++)
        if (pthread_create(&all[nth], NULL, in_thread, NULL)) exit(1);
    for (int nth = 0; nth < count; nth++) {
        void *result = NULL;
        pthread_join(all[nth], &result);
        right += result != NULL;
    }
    free(all);
    return right;
}

static long load(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    double (*root)(double) = library ? (double (*)(double))dlsym(library, "cbrt") : NULL;
    long is_right = root && root(8) == 2 && work();
    return library && !dlclose(library) && is_right;
}

static long children(int count, int loads) {
    long right = 0;
    for (int nth = 0; nth < count; nth++) {
        pid_t child = fork();
        if (child == 0 && loads) _exit(!load());
        if (child == 0) _exit(execl("/bin/true", "true", NULL));
        int status = 1;
        right += (!loads || load()) && waitpid(child, &status, 0) == child && status == 0;
    }
    return right;
}

int main(int count, char **words) {
    if (count != 3) return 2;
    int pieces = atoi(words[2]);
    printf("%ld\n", strcmp(words[1], "threads") ? children(pieces, !strcmp(words[1], "loading")) : threads(pieces));
}
