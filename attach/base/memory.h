/* Allocation in the heapattach command. Running out of memory ends it with status 3, which no target notices. */
#pragma once

#include <stddef.h>
#include <string.h>

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

_Noreturn void out_of_memory(void);

static inline void *xchecked(void *block)
{
    if (!block)
        out_of_memory();
    return block;
}

/* The labels keep the linker from taking libiberty's functions of the same names for these. */
void *xcalloc(size_t count, size_t size) __asm__("memory_calloc");
void *xreallocarray(void *items, size_t count, size_t size);
char *xstrdup(const char *text) __asm__("memory_strdup");
__attribute__((format(printf, 1, 2))) char *xasprintf(const char *format, ...) __asm__("memory_asprintf");

/* A growable array. All zeroes is an empty one; free(array.items) releases it. */
#define ARRAY(type)             \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

#define ARRAY_PUSH(array, ...)                                                                       \
    do {                                                                                             \
        if ((array)->count == (array)->capacity)                                                     \
            (array)->items = array_grow((array)->items, &(array)->capacity, sizeof *(array)->items); \
        (array)->items[(array)->count] = (__VA_ARGS__);                                              \
        (array)->count++;                                                                            \
    } while (0)

/* Appends the items that `source` has beyond the array's own count. */
#define ARRAY_EXTEND_FROM(array, source)                                                             \
    do {                                                                                             \
        while ((array)->capacity < (source)->count)                                                  \
            (array)->items = array_grow((array)->items, &(array)->capacity, sizeof *(array)->items); \
        if ((array)->count < (source)->count)                                                        \
            memcpy((array)->items + (array)->count, (source)->items + (array)->count,                \
                   ((source)->count - (array)->count) * sizeof *(array)->items);                     \
        (array)->count = (source)->count;                                                            \
    } while (0)

void *array_grow(void *items, size_t *capacity, size_t size);
