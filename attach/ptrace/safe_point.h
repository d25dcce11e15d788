/* Judges whether a stopped thread can call malloc and dlopen from where it is. */
#pragma once

#include "attach/ptrace/backtrace.h"
#include "attach/ptrace/libc.h"
#include "attach/ptrace/tracee.h"

struct code_range {
    uint64_t start, end;
    enum libc_function_kind kind;
};

struct safe_points {
    const struct program *program;
    const struct libc *libc;
    struct backtrace *backtrace;
    struct object_symbols libc_symbols;
    ARRAY(struct code_range) ranges;
    bool will_allocate;
    bool allocator_is_mixed_in; /* It is part of a module that also holds other code. */
    bool needs_main_thread;
};

/*
 * Does the slow part, before any thread is stopped. The program and the libc must outlive the result. Only loading
 * the library allocates: for other calls, a thread inside the allocator will do.
 */
void safe_points_init(struct safe_points *points, const struct program *program, const struct libc *libc,
                      bool will_allocate);
void safe_points_deinit(struct safe_points *points);

/* Returns NULL at a safe point, and otherwise what is in the way. */
const char *safe_points_find_obstacle(const struct safe_points *points, const struct tracee *tracee);
