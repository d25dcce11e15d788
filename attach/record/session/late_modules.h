/* Looks for allocators and pools in the modules that a process loads while it is recorded. Those are not hooked. */
#pragma once

#include "attach/entries/coverage.h"

#include <pthread.h>

/* The caller fills in the first two, and zeroes the rest. It leaves the coverage alone until it has finished. */
struct late_modules {
    struct coverage *coverage;
    const struct inventory_request *request;

    uint64_t next_look;
    pthread_t thread; /* A large module takes long, and the channel must be read meanwhile. */
    bool has_thread;
    atomic_bool is_done;
    char *note;
};

/* Both return a note that the caller frees, or NULL. */
char *late_modules_poll(struct late_modules *late);
char *late_modules_finish(struct late_modules *late);
