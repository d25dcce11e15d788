/* The one list of hooked functions. */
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
    SHAPE_COPY_STRING,
    SHAPE_REALLOCATE,
    SHAPE_REALLOCATE_OR_FREE, /* Frees the block when it fails. */
    SHAPE_RESIZE,             /* In place. Returns the size that the block now has. */
    SHAPE_FREE,
    SHAPE_LOADER_FREE,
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

struct hooked_function {
    const char *name;
    uint8_t shape, call;
    /* Which arguments these are, counting from 1. 0 where there is none. */
    uint8_t size, count, block;
};

enum { MAX_FUNCTIONS = 512 };

extern const struct hooked_function functions[];
extern const size_t function_count;

/* free, as the loader calls it. */
extern const struct hooked_function loader_free;
