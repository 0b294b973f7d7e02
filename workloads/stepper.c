/* Runs a program one instruction at a time, and prints each one's address and first eight bytes, in hexadecimal.
 * Usage: stepper PROGRAM      (exits with 77 if it may not trace) */
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    if (count != 2) return 2;
    pid_t child = fork();
    if (child < 0) return 1;
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL)) _exit(77);
        execv(arguments[1], arguments + 1);
        _exit(1);
    }
    int status = 0;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        struct user_regs_struct registers = {0};
        if (WSTOPSIG(status) != SIGTRAP || ptrace(PTRACE_GETREGS, child, NULL, &registers)) break;
        printf("%llx %lx\n", registers.rip, (unsigned long)ptrace(PTRACE_PEEKTEXT, child, (void *)registers.rip, NULL));
        if (ptrace(PTRACE_SINGLESTEP, child, NULL, NULL)) break;
    }
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    if (WIFSTOPPED(status)) kill(child, SIGKILL);
    return 1;
}
