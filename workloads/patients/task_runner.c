// The parent naps between checks on each short child process. The cure waits for it.
#include "patient.h"
#include <sys/wait.h>

NOINLINE static int run_task(uint64_t task) {
    uint64_t sum = 0;
    WORK(sum, task, 1000000);
    return sum & 127;
}

NOINLINE static int reap_task(pid_t child, int flags) {
    int status = 0;
    while (waitpid(child, &status, flags) == 0)
        usleep(10000);
    return WEXITSTATUS(status);
}

int main(int argc, char **argv) {
    uint64_t sum = 0;
    for (int task = 0; task < 100; task++) {
        pid_t child = fork();
        require(child >= 0, "fork");
        if (!child) _exit(run_task(task));
        sum += reap_task(child, is_fixed(argc, argv) ? 0 : WNOHANG);
    }
    return report(sum);
}
