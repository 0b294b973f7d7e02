/* A library whose one busy function is called NAME. Builds with different names have the same layout. */
#include "work.h"

#ifndef NAME
#define NAME plugin_work
#endif

FRAME static void NAME(void) { burn(150); }

void plugin_run(void) {
    NAME();
    NO_TAIL_CALL();
}
