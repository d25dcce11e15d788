/*
 * Holds the loader's load lock, the one that dlopen and dlclose take, so that no object comes or goes. The lock that
 * dl_iterate_phdr takes would not do: a child that another thread forks meanwhile inherits it locked, and hangs.
 */
#pragma once

#include <stdbool.h>

/* Takes libc's own dlsym. Like that, it clears a pending dlerror. Returns whether the function was run. */
bool load_lock_run(void *dlsym_function, void (*function)(void));
