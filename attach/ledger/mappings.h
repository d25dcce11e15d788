/* The live mappings of one process, which unlike blocks can be released in part. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Where and when a mapping was made. */
struct mapping_origin {
    uint32_t node, thread, tick;
    uint32_t protection, flags;
};

/* Told of each piece that goes. `last` says that nothing of that mapping is left. */
typedef void mapping_release_fn(void *context, const struct mapping_origin *origin, uint64_t bytes, bool last);

struct mappings *mappings_create(mapping_release_fn *release, void *context);
void mappings_destroy(struct mappings *mappings);

/* Releases whatever the range overlaps. Flags of 0 (mremap) are replaced by those of the latest removal.
 * Returns false for an empty range, which counts as no mapping. */
bool mappings_add(struct mappings *mappings, uint64_t address, uint64_t length, struct mapping_origin *origin);
void mappings_remove(struct mappings *mappings, uint64_t address, uint64_t length);
