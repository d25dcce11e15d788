/* A summary's account of one tick: what changed for each stack, before and after the tick's highest live total. */
#pragma once

#include "attach/base/memory.h"
#include "track/table.h"
#include "track/trace_lines.h"

/* The fields of a #d line. */
struct change {
    uint64_t allocations, bytes, frees, freed, temporary, missed;
};

struct change_origin {
    uint32_t node, thread, tick;
};

/* All zeroes is an empty account. */
struct changes {
    struct table index;
    ARRAY(struct change_entry) entries;
    uint64_t peak_bytes;
    uint64_t peak_number; /* Counts the times that the peak has risen. */
};

void changes_deinit(struct changes *changes);

/* Where to add a change. Call changes_notice_live() after one that raises the total. */
struct change *changes_for(struct changes *changes, struct change_origin origin);

static inline void changes_notice_live(struct changes *changes, uint64_t live_bytes)
{
    if (live_bytes > changes->peak_bytes) {
        changes->peak_bytes = live_bytes;
        changes->peak_number++;
    }
}

/* Writes the tick's batches, and begins the next tick. */
void changes_write(struct changes *changes, struct fd_writer *out, uint32_t tick, uint64_t live_bytes);

void change_write(struct fd_writer *out, struct change_origin origin, uint32_t tick, const struct change *change);
