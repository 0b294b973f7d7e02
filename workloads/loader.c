/* Loads, runs and unloads each library in turn, so that all land at the same address. */
#include <dlfcn.h>

#include "work.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        require(library != NULL, argv[i]);
        void (*run)(void) = (void (*)(void))dlsym(library, "plugin_run");
        printf("%p\n", (void *)run);
        run();
        dlclose(library);
    }
    return 0;
}
