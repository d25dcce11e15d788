/* Numbers distinct 64-bit keys from 0, in the order they are first seen, so that values can live in plain arrays.
 * Keys are never removed. Where they must be, or where malloc is out of reach, track/base/table.h serves. */
#pragma once

#include "attach/base/memory.h"
#include "track/base/hash.h"

#include <stdbool.h>
#include <stdint.h>

/* All zeroes is an empty one. */
struct index {
    ARRAY(uint64_t) keys;
    uint32_t *slots; /* A key's number plus one. */
    size_t slot_count;
};

/* Sets `number`, and returns whether the key is new. */
bool index_add(struct index *index, uint64_t key, uint32_t *number);
bool index_find(const struct index *index, uint64_t key, uint32_t *number);
void index_deinit(struct index *index);

uint64_t key_of_text(const char *text);
