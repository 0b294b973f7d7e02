/* Uses 400 ms of CPU in its first thread, and 400 ms more after a second thread has called exec. */
#include <pthread.h>
#include <unistd.h>

#include "work.h"

FRAME void before_exec(void) { burn(400); }
FRAME void after_exec(void) { burn(400); }

static void *take_over(void *unused) {
    execl("/proc/self/exe", "takeover", "again", NULL);
    return unused;
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1) {
        after_exec();
        return 0;
    }
    before_exec();
    pthread_t thread;
    require(pthread_create(&thread, NULL, take_over, NULL) == 0, "pthread_create");
    pthread_join(thread, NULL);
    return 1;
}
