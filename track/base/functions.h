/* The one list of hooked functions, for the library and the command. */
#pragma once

#include "track/format/call.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Which hook a function gets. */
enum hook_shape {
    SHAPE_MALLOC, /* SHAPE_ALLOCATE with the size first, the common case. */
    SHAPE_ALLOCATE,
    SHAPE_ALLOCATE_INTO, /* Stores the block through its first argument, and returns 0. */
    SHAPE_COPY_STRING,   /* Unless it returns its `block` argument, a buffer of the caller's. */
    SHAPE_COPY_STRING_INTO,
    SHAPE_COPY_WIDE_STRING,
    SHAPE_REALLOCATE,
    SHAPE_REALLOCATE_OR_FREE, /* Frees the block when it fails. */
    SHAPE_REALLOCATE_INTO,    /* Its first argument points to the block, and it returns 0. */
    SHAPE_RESIZE,             /* In place. Returns the size that the block now has. */
    SHAPE_FREE,
    SHAPE_LOADER_FREE,
    SHAPE_POOL_ALLOCATE,
    SHAPE_POOL_FREE,
    SHAPE_POOL_FREE_LIST, /* Its third argument is the offset in each block of the pointer to the next. */
    SHAPE_REALLOCATE_SIX, /* Has six arguments, like the two kinds of mmap that follow. */

    /* These are no part of an allocator. Only their first definition is hooked. */
    SHAPE_MMAP,
    SHAPE_MMAP64,
    SHAPE_MREMAP,
    SHAPE_MUNMAP,
    SHAPE_LOOKUP,
    SHAPE_NAME_THREAD,
    SHAPE_PRCTL,
    SHAPE_SYSCALL,
    SHAPE_VFORK,
    SHAPE_CLONE,
    SHAPE_EXIT,
    SHAPE_COUNT,
};

static inline bool shape_is_allocators(enum hook_shape shape)
{
    return shape < SHAPE_MMAP;
}

static inline bool shape_is_mapping(enum hook_shape shape)
{
    return shape >= SHAPE_MMAP && shape <= SHAPE_MUNMAP;
}

/* When a function is hooked. All but the first are hooked only at their entries. */
enum function_group {
    GROUP_STANDARD,
    GROUP_RETURNS_PAIR, /* Like the standard ones, but the result takes two registers. */
    GROUP_RUST,         /* In a Rust program that has a global allocator which is not known otherwise. */
    GROUP_INLINED,      /* Where the compiler has inlined jemalloc into its callers. */
    GROUP_SLICES,       /* In a GLib whose slices are a pool. */
    GROUP_NAMED,        /* Stands for whatever the user names. */
};

struct hooked_function {
    const char *name;
    uint8_t shape, call;
    /* Which arguments these are, counting from 1. 0 where there is none. */
    uint8_t size, count, block;
    uint8_t group;
};

enum { MAX_FUNCTIONS = 512 };

/* The names of the two rows of GROUP_NAMED. */
#define NAMED_POOL_ALLOCATE "--hook-alloc"
#define NAMED_POOL_FREE "--hook-free"

extern const struct hooked_function hooked_functions[];
extern const size_t hooked_function_count;

/* free, as the loader calls it. */
extern const struct hooked_function loader_free;
