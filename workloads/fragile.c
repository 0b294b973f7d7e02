/* For the given milliseconds, makes the calls that a stop would interrupt, and fails at any EINTR or short transfer.
 * It also starts threads and sends itself signals all the time, none of which may be lost. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "work.h"

enum { BLOCK = 1 << 20 };
static double end;
static int stream[2], pipe_ends[2];
static _Thread_local volatile sig_atomic_t handled;

static int is_running(void) { return clock_ms(CLOCK_MONOTONIC) < end; }

static void count_signal(int number) { handled += number == SIGRTMIN; }

static void *nothing(void *unused) { return unused; }

static void *wait_briefly(void *unused) {
    int epoll = epoll_create1(0);
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    for (int sent = 1; is_running(); sent++) {
        pthread_t thread;
        require(epoll_pwait2(epoll, &event, 1, &(struct timespec){0, 20000}, NULL) == 0 || errno == ENOSYS, "epoll");
        require(sigtimedwait(&none, NULL, &(struct timespec){0, 20000}) == -1 && errno == EAGAIN, "sigtimedwait");
        raise(SIGRTMIN);
        require(handled == sent, "a signal was lost");
        require(pthread_create(&thread, NULL, nothing, NULL) == 0 && pthread_join(thread, NULL) == 0, "a thread");
    }
    return unused;
}

static void *produce(void *unused) {
    static unsigned char block[BLOCK];
    int zero = open("/dev/zero", O_RDONLY);
    while (is_running()) {
        require(read(zero, block, BLOCK) == BLOCK, "a short read");
        for (int i = 0; i < BLOCK; i += 512) block[i] = (unsigned char)(i / 512 % 251);
        require(send(stream[0], block, BLOCK, 0) == BLOCK, "a short send");
    }
    close(stream[0]);
    return unused;
}

static void *relay(void *unused) {
    static unsigned char block[BLOCK];
    for (ssize_t got; (got = recv(stream[1], block, BLOCK, MSG_WAITALL)) != 0;) {
        require(got == BLOCK, "a short receive");
        require(write(pipe_ends[1], block, BLOCK) == BLOCK, "a short write");
    }
    close(pipe_ends[1]);
    return unused;
}

int main(int argc, char **argv) {
    static unsigned char block[1 << 16];
    end = clock_ms(CLOCK_MONOTONIC) + (argc > 1 ? atof(argv[1]) : 1000);
    signal(SIGRTMIN, count_signal);
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, stream) == 0 && pipe(pipe_ends) == 0, "socketpair");
    pthread_t threads[3];
    void *(*starts[])(void *) = {wait_briefly, produce, relay};
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, starts[i], NULL);
    size_t total = 0;
    for (ssize_t got; (got = read(pipe_ends[0], block, sizeof block)) > 0; total += (size_t)got)
        for (size_t i = -total % 512; i < (size_t)got; i += 512)
            require(block[i] == (total + i) % BLOCK / 512 % 251, "changed data");
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    require(total % BLOCK == 0, "lost data");
    puts("unharmed");
    return 0;
}
