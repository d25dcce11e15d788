/* Judges whether a stopped thread can call malloc and dlopen from where it is. */
#pragma once

#include "attach/ptrace/backtrace.h"
#include "attach/ptrace/glibc.h"
#include "attach/ptrace/tracee.h"

struct code_range {
    uint64_t start, end;
    const char *obstacle; /* NULL for the ways into the loader. */
};

struct safe_points {
    const struct program *program;
    const struct glibc *glibc;
    struct backtrace *backtrace;
    struct object_symbols libc_symbols;
    ARRAY(struct code_range) ranges;
    bool will_allocate;
    bool allocator_is_mixed_in; /* With other code, from which it cannot be told apart. */
    bool needs_main_thread;
};

/*
 * Does the slow part, before any thread is stopped. The program and the glibc must outlive the result. Only loading
 * the library allocates: for other calls, a thread inside the allocator will do.
 */
void safe_points_init(struct safe_points *points, const struct program *program, const struct glibc *glibc,
                      bool will_allocate);
void safe_points_deinit(struct safe_points *points);

/* Returns NULL at a safe point, and otherwise what is in the way. */
const char *safe_points_find_obstacle(const struct safe_points *points, const struct tracee *tracee);
