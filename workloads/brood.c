/* Threads that end early, with known page faults. `elder` takes 500 and starts `younger`, which takes 1,000. Then threads
 * that keep the program's name take 100 each, all at once, and the first thread takes 2,000.
 * Usage: brood THREADS */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *touch(void *count) {
    long page = sysconf(_SC_PAGESIZE), bytes = (long)count * page;
    volatile char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, bytes, MADV_NOHUGEPAGE);
    for (long at = 0; at < bytes; at += page) pages[at] = 1;
    munmap((void *)pages, bytes);
    return NULL;
}

static void *younger(void *unused) {
    pthread_setname_np(pthread_self(), "younger");
    touch((void *)1000);
    return unused;
}

static void *elder(void *unused) {
    pthread_t thread;
    pthread_setname_np(pthread_self(), "elder");
    pthread_create(&thread, NULL, younger, NULL);
    touch((void *)500);
    pthread_join(thread, NULL);
    return unused;
}

int main(int count, char **arguments) {
    int brief = count > 1 ? atoi(arguments[1]) : 0;
    pthread_t first, threads[brief + 1];
    if (pthread_create(&first, NULL, elder, NULL) || pthread_join(first, NULL)) return 1;
    for (int i = 0; i < brief; i++)
        if (pthread_create(&threads[i], NULL, touch, (void *)100)) return 1;
    for (int i = 0; i < brief; i++) pthread_join(threads[i], NULL);
    touch((void *)2000);
    return 0;
}
