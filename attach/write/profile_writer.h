/* Passes events through the ledger, and writes the lines of a profile or a summary. */
#pragma once

#include "attach/write/heap_snapshot.h"
#include "attach/write/trace_output.h"
#include "track/drain/sink.h"

struct profile_settings {
    bool is_summary;
    uint64_t sample_interval;
    /* The module that holds a code address now, or NULL. */
    const struct located_module *(*find_module)(void *context, uint64_t address);
    void *context;
};

struct heap_totals {
    uint64_t allocations, allocated_bytes, live_bytes, live_blocks, peak_bytes;
    uint64_t small_bytes; /* Live. See weight_in_small_blocks(). */
};

/* The live heap at its highest, in the tick that ended last and in this one so far. */
struct tick_peaks {
    struct tick_peak {
        struct live_heap heap;
        uint64_t small_bytes; /* At their own highest. */
    } previous, present;
};

struct profile_writer *profile_writer_create(struct fd_writer *out, struct trace_output *output,
                                             struct profile_settings settings);
void profile_writer_destroy(struct profile_writer *writer);

struct sink *profile_writer_sink(struct profile_writer *writer);

/* Gives back a little of the memory that freed blocks have left spare. Call it often, also while nothing happens. */
void profile_writer_trim(struct profile_writer *writer, uint64_t now_ms, bool is_idle);

struct heap_totals profile_writer_totals(const struct profile_writer *writer);
struct tick_peaks profile_writer_tick_peaks(const struct profile_writer *writer);

/* Brings the snapshot up to date. The time that this takes follows the number of kinds, not of blocks. */
void profile_writer_snapshot(const struct profile_writer *writer, struct heap_snapshot *snapshot);
