/* Finds the innermost of a set of nested address ranges. */
#pragma once

#include "attach/base/memory.h"

#include <stdint.h>

#define NO_INDEX UINT32_MAX

struct range {
    uint64_t start, end;
    uint32_t value;
    uint32_t enclosing; /* The nearest earlier range that was still open at `start`. */
};

/* All zeroes is an empty one; free(index.items) releases it. */
typedef ARRAY(struct range) range_index;

void range_index_add(range_index *index, uint64_t start, uint64_t end, uint32_t value);

/* Call once, between the last addition and the first search. */
void range_index_sort(range_index *index);

/* Returns NULL when no range holds the address. Equal ranges lie together, ordered by value; the last is found. */
const struct range *range_index_find(const range_index *index, uint64_t address);
