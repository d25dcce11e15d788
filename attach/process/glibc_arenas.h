/* Reads the free lists of glibc's allocator from outside the process, without its locks. */
#pragma once

#include "attach/process/process.h"

/* Starts as {process}. */
struct glibc_arenas {
    const struct process *process;
    bool is_examined, is_in_use; /* It is not in use where another allocator has taken its place. */
    unsigned glibc_minor;
    uint64_t data_start, data_end; /* Of libc, which holds the main arena. */
    uint64_t main_arena;
};

/*
 * Measures the free memory that is resident or swapped. Fails if the heap changes meanwhile, or is not glibc's.
 * `is_quiet` is asked now and then, and ends the attempt by returning false.
 */
bool glibc_arenas_measure_free(struct glibc_arenas *arenas, bool (*is_quiet)(void *context), void *context,
                               uint64_t *bytes);
