/* The allocators that heapattach knows, for the library and the command. functions.c lists what is hooked. */
#pragma once

#include <stdbool.h>

enum allocator_id {
    ALLOCATOR_JEMALLOC,
    ALLOCATOR_MIMALLOC,
    ALLOCATOR_TCMALLOC,
    ALLOCATOR_TBB,
    ALLOCATOR_RPMALLOC,
    ALLOCATOR_SNMALLOC,
    ALLOCATOR_MALLOC, /* The C library's, or any other that has only the standard names. Last, as the least telling. */
    ALLOCATOR_COUNT,
};

struct allocator_kind {
    const char *name;
    /* An object that defines one of these holds the allocator. The first is what its shared library exports. */
    const char *const *symbols;
    /* A text that only this allocator contains, by which a stripped executable is known. Or NULL. */
    const char *message;
    /* How the name of its own shared library begins, which holds nothing else. Or NULL. */
    const char *library;
    /* The memory that it takes for its own tables as a program starts, where that is more than a few pages. */
    unsigned set_up_bytes;
    /* Whether malloc in its own library does the work itself, and jumps to no other of its public functions. */
    bool has_own_malloc;
    /* Whether its functions are hooked. */
    bool is_hooked;
    /* How the names end of the functions that its fast paths fall back on. Or NULL, if those are never inlined. */
    const char *const *slow_paths;
    /* Parts of the names of its own functions that call those. */
    const char *const *own_names;
    /* Where it shares an object with other code: the functions in which it may hold a lock. Or NULL. */
    const char *const *locking_functions;
};

/* Each list of names ends with NULL. */
extern const struct allocator_kind allocator_kinds[ALLOCATOR_COUNT];
