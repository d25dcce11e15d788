/* Pairs frees with their allocations, and writes the lines of a profile or a summary. */
#pragma once

#include "attach/write/scribe.h"
#include "track/sink.h"

struct profile_settings {
    bool is_summary;
    uint64_t sample_interval;
    /* The module that holds a code address now, or NULL. */
    const struct located_module *(*find_module)(void *context, uint64_t address);
    void *context;
};

struct heap_totals {
    uint64_t allocations, allocated_bytes, live_bytes, peak_bytes;
};

struct profile_writer *profile_writer_create(struct fd_writer *out, struct scribe *scribe,
                                             struct profile_settings settings);
void profile_writer_destroy(struct profile_writer *writer);

struct sink *profile_writer_sink(struct profile_writer *writer);

/* Gives back a little of the memory that freed blocks have left spare. Call it often, also while nothing happens. */
void profile_writer_trim(struct profile_writer *writer, uint64_t now_ms);

struct heap_totals profile_writer_totals(const struct profile_writer *writer);

/*
 * Writes the stacks and their totals so far. After a summary's header and the addresses, that is a whole trace. What
 * belongs to a stack that is left out still counts, with no stack.
 */
void profile_writer_snapshot(struct profile_writer *writer, struct fd_writer *out, bool live_stacks_only);
