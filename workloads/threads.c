/* Threads that wait for each other in the way that the first argument names. The second scales the run. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "work.h"

pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, vault = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t catalogue = PTHREAD_RWLOCK_INITIALIZER;
sem_t turnstile;
static pthread_barrier_t gate;
static int there[2], back[2];
static long scale = 1;

FRAME void critical(void) { burn(3); }

FRAME void *take_mutex(void *unused) {
    for (int i = 0; i < 40; i++, usleep(200)) {
        pthread_mutex_lock(&ledger);
        critical();
        pthread_mutex_unlock(&ledger);
    }
    return unused;
}

FRAME void *take_rwlock(void *index) {
    for (int i = 0; i < 40; i++, usleep(200)) {
        if (index) pthread_rwlock_wrlock(&catalogue);
        else pthread_rwlock_rdlock(&catalogue);
        critical();
        pthread_rwlock_unlock(&catalogue);
    }
    return NULL;
}

FRAME void *take_semaphore(void *unused) {
    for (int i = 0; i < 40; i++, usleep(200)) {
        sem_wait(&turnstile);
        critical();
        sem_post(&turnstile);
    }
    return unused;
}

/* The first thread hands out a job now and then, and the others are mostly idle. */
FRAME void *pool(void *index) {
    for (int i = 0; i < (index ? 10 : 20); i++) {
        if (index) sem_wait(&turnstile), burn(1);
        else usleep(15000), sem_post(&turnstile);
    }
    return NULL;
}

FRAME void *embrace(void *index) {
    pthread_mutex_lock(index ? &ledger : &vault);
    pthread_barrier_wait(&gate);
    pthread_mutex_lock(index ? &vault : &ledger);
    return NULL;
}

/* Holds a lock for long, but not for good. */
FRAME void *dawdle(void *unused) {
    pthread_mutex_lock(&ledger);
    usleep(1200000);
    pthread_mutex_unlock(&ledger);
    return unused;
}

FRAME void *ping_pong(void *index) {
    char ball = 0;
    for (long i = 0; i < 20000 * scale; i++) {
        if (index) require(read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1, "pong");
        else require(write(there[1], &ball, 1) == 1 && read(back[0], &ball, 1) == 1, "ping");
    }
    return NULL;
}

FRAME void *doze(void *unused) {
    pthread_barrier_wait(&gate);
    sleep((unsigned)scale);
    return unused;
}

FRAME void *await_reply(void *unused) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t size = sizeof address;
    char reply;
    require(!bind(listener, (void *)&address, size) && !listen(listener, 1), "listen");
    require(!getsockname(listener, (void *)&address, &size) && !connect(client, (void *)&address, size), "connect");
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 300000}, sizeof(struct timeval));
    printf("%d\n", ntohs(address.sin_port));
    require(recv(client, &reply, 1, 0) == -1, "recv");
    return unused;
}

FRAME void reindex(void) { burn(300); }
FRAME void save(void) { require(usleep(400000) == 0, "usleep"); }
FRAME void parse(void) { burn(2); }
FRAME void reply(void) { burn(2); }

/* Freezes twice. Later it is too busy to wait for a while, which is no freeze. */
FRAME void *event_loop(void *unused) {
    for (int turn = 0; turn < 200; turn++) {
        poll(NULL, 0, turn < 50 || turn > 190 ? 10 : 0);
        parse();
        reply();
        if (turn == 15) reindex();
        if (turn == 30) save();
    }
    return unused;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void *(*start)(void *);
        long threads;
    } modes[] = {
        {"mutex", take_mutex, 3}, {"rwlock", take_rwlock, 3},  {"semaphore", take_semaphore, 3},
        {"pool", pool, 3},        {"deadlock", embrace, 2},    {"dawdle", dawdle, 2},
        {"crowd", doze, 2000},    {"ping-pong", ping_pong, 2}, {"socket", await_reply, 1},
        {"loop", event_loop, 1},
    };
    static pthread_t threads[2000];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    require(argc > 1 && !pipe(there) && !pipe(back), "threads MODE [SCALE]");
    scale = argc > 2 ? atol(argv[2]) : 1;
    sem_init(&turnstile, 0, strcmp(argv[1], "pool") != 0);
    for (size_t mode = 0; mode < sizeof modes / sizeof *modes; mode++) {
        long count = strcmp(argv[1], modes[mode].name) == 0 ? modes[mode].threads : 0;
        if (count) pthread_barrier_init(&gate, NULL, (unsigned)count);
        for (long i = 0; i < count; i++) require(!pthread_create(&threads[i], &small, modes[mode].start, (void *)i), "a thread");
        for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
    }
    return 0;
}
