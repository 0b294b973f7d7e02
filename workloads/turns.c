/* Two threads take turns at one sum, and never run at once. */
#include <math.h>
#include <pthread.h>
#include <semaphore.h>

#include "work.h"

static volatile double total;
static sem_t turns[2];

FRAME static void add_roots(void) {
    for (int i = 0; i < 600000; i++) total += sqrt(i);
}

static void *take_turns(void *argument) {
    uintptr_t me = (uintptr_t)argument;
    for (int turn = 0; turn < 150; turn++) {
        sem_wait(&turns[me]);
        add_roots();
        sem_post(&turns[1 - me]);
    }
    return NULL;
}

int main(void) {
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_t other;
    require(pthread_create(&other, NULL, take_turns, (void *)1) == 0, "pthread_create");
    take_turns(NULL);
    pthread_join(other, NULL);
    return total == 0;
}
