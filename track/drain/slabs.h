/*
 * Frees the pieces of a pool that the user has named along with the block that they lie in. A pool that is destroyed
 * whole passes none of them to its function for freeing.
 */
#pragma once

#include "track/base/table.h"
#include "track/drain/sink.h"

/* All zeroes is an empty set. */
struct slabs {
    struct table sizes;       /* By address: the slabs, and the program's own blocks that are large enough to be one. */
    struct table pieces;      /* For each 64 bytes, a bit for every live piece that starts there. */
    struct table regions;     /* For each 64 KiB, how many entries of `pieces` it has. */
    uint64_t lowest, highest; /* Of all pieces so far. */
    uint64_t freed_pieces;    /* Along with a block. */
    bool has_overflowed;
    struct event batch[MAX_EVENTS_AT_ONCE];
    size_t batch_count;
};

void slabs_deinit(struct slabs *slabs);

/* Passes the events on, less those of slabs and plus the frees of their pieces. Returns false when out of memory. */
bool slabs_filter(struct slabs *slabs, struct sink *sink, const struct event *events, size_t count);
