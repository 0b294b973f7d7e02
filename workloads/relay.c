/* `relay WHO ROUNDS MS` calls exec ROUNDS times, and uses MS of CPU in `leg` after each. WHO calls it:
 *   second    a second thread, while the first waits
 *   survivor  a second thread, 20 ms after the first has ended
 *   crowded   the last of four threads, while the others spin */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "work.h"

static char **arguments;

FRAME void leg(double ms) { burn(ms); }

static void *spin(void *unused) {
    burn(1e9);
    return unused;
}

static void *hand_over(void *unused) {
    if (strcmp(arguments[1], "survivor") == 0) usleep(20000);
    if (strcmp(arguments[1], "crowded") == 0) burn(1);
    execv(arguments[0], arguments);
    require(0, "exec");
    return unused;
}

static pthread_t start(void *(*routine)(void *)) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, routine, NULL) == 0, "pthread_create");
    return thread;
}

int main(int argc, char **argv) {
    static char rounds[16];
    require(argc == 4, "usage: relay WHO ROUNDS MS");
    leg(atof(argv[3]));
    if (atoi(argv[2]) == 0) return puts("unharmed") < 0;
    snprintf(rounds, sizeof rounds, "%d", atoi(argv[2]) - 1);
    arguments = argv;
    arguments[2] = rounds;
    for (int i = 0; i < 2 && strcmp(argv[1], "crowded") == 0; i++) start(spin);
    pthread_t last = start(hand_over);
    if (strcmp(argv[1], "survivor") == 0) pthread_exit(NULL);
    pthread_join(last, NULL);
    return 1;
}
