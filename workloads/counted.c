/* Known counts of events: 3,000 page faults, 50 sleeps, and 777 writes to one variable. Prints that variable's address.
 * Usage: counted [repeat]      (with an argument, a thread named `sleeper` goes on sleeping until it is killed) */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile long watched;

static void *sleep_on(void *unused) {
    pthread_setname_np(pthread_self(), "sleeper");
    fclose(fopen("ready", "w"));
    for (;;) usleep(1000);
    return unused;
}

int main(int count, char **arguments) {
    (void)arguments;
    pthread_t thread;
    if (count > 1) return pthread_create(&thread, NULL, sleep_on, NULL) || pthread_join(thread, NULL);

    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 3000 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, 3000 * page, MADV_NOHUGEPAGE);
    for (int i = 0; i < 3000; i++) pages[i * page] = 1;
    for (int i = 0; i < 50; i++) usleep(2000);
    for (int i = 0; i < 777; i++) watched = i;
    printf("%p\n", (void *)&watched);
    return 7;
}
