/* Blocks that outlived the time bucket of their birth. With these, a series also gives what leaked and what was
 * temporary in any range of whole buckets. */
#pragma once

#include "attach/base/index.h"

/* The blocks that were allocated in one bucket and freed in one later bucket. */
struct span {
    uint32_t owner; /* A site in an analysis, a stack in a result. */
    uint64_t birth_ms, death_ms;
    int64_t frees, bytes, temporary;
};

/* All zeroes is an empty one. */
struct spans {
    ARRAY(struct span) list;
    struct index index;
    bool has_overflowed; /* There were more than SPANS_MAX, and none is kept. */
};

enum { SPANS_MAX = 1 << 21 };

/* Rounds its times down to buckets of this width, and drops it if they are the same. */
void spans_add(struct spans *spans, struct span span, uint64_t bucket_ms);

void spans_coarsen(struct spans *spans, uint64_t bucket_ms);
void spans_deinit(struct spans *spans);
