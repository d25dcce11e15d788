/* The pool allocators of common libraries and programs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MOST_POOL_PATTERNS = 12 };

/* Patterns are for plain names, as naming_plain_function() gives them, and end at the first NULL. */
struct known_pool {
    const char *name;
    const char *functions[MOST_POOL_PATTERNS];
    /* When a pool's function calls one of these, it passes one request on to malloc, and the caller is the true one. */
    const char *bypasses[MOST_POOL_PATTERNS];
    bool is_filled_once; /* It takes its memory when it is made, and never refills. */
    const char *advice;
};

extern const struct known_pool known_pools[];
extern const size_t known_pool_count;
