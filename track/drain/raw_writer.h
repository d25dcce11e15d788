/* Writes events as the lines of a raw trace. */
#pragma once

#include "track/channel/channel.h"
#include "track/drain/sink.h"
#include "track/drain/stamp_clock.h"
#include "track/format/fd_writer.h"

struct raw_writer {
    struct sink sink;
    struct fd_writer *out;
    const struct stamp_clock *clock;
    uint64_t allocations, allocated_bytes;
    int64_t time; /* Of the previous event, like the thread and the CPU. */
    uint32_t tid, cpu;
    uint32_t tids[MAX_THREADS];

    const struct module *modules; /* Those that are loaded, as the sink was last told. */
    size_t module_count, unlisted_count;
    size_t latest_module;          /* That a node was in. */
    bool is_unlisted[MAX_MODULES]; /* Loaded, but not listed since the trace's reader was told to forget all. */
};

/* The writer starts zeroed. Writes the lines that follow the common header. */
void raw_writer_init(struct raw_writer *writer, struct fd_writer *out, const struct stamp_clock *clock,
                     const char *executable);
