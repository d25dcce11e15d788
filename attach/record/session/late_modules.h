/* Looks for allocators and pools in the modules that a process loads while it is recorded. Those are not hooked. */
#pragma once

#include "attach/entries/coverage.h"

#include <pthread.h>

/* The caller fills in the first three, and zeroes the rest. From then on the coverage's inventory is not the caller's.
 */
struct late_modules {
    struct coverage *coverage;
    const struct inventory_request *request;
    uint32_t examined_count;

    uint64_t next_look;
    pthread_t thread; /* A large module takes long, and the channel must be read meanwhile. */
    bool has_thread, has_new_note;
    atomic_bool is_done;
};

/* `module_count` rises whenever the process loads one. Both return the whole note if it has grown, or else NULL. */
const char *late_modules_poll(struct late_modules *late, uint32_t module_count);
const char *late_modules_finish(struct late_modules *late, uint32_t module_count);
