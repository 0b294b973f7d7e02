/* Uses 150 ms of CPU in each of: a thread, a fork, an exec from a second thread after a vfork, and an orphan. */
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

FRAME void in_fork(void) { burn(150); }
FRAME void in_exec(void) { burn(150); }
FRAME void in_orphan(void) { burn(150); }

FRAME void *in_thread(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    burn(150);
    return unused;
}

static void *exec_again(void *unused) {
    execl("/proc/self/exe", "family", "second", NULL);
    return unused;
}

static void run_thread(void *(*start)(void *)) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, start, NULL) == 0, "pthread_create");
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        if (strcmp(argv[1], "first") == 0) run_thread(exec_again);
        in_exec();
        return 0;
    }
    run_thread(in_thread);
    if (fork() == 0) {
        in_fork();
        return 0;
    }
    wait(NULL);
    if (vfork() == 0) _exit(execl(argv[0], argv[0], "first", NULL));
    wait(NULL);
    if (fork() == 0) {
        usleep(100000);
        in_orphan();
    }
    return 0;
}
