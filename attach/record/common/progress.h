/* How far a trace has come, and how it ended. */
#pragma once

#include "attach/write/profile_writer.h"
#include "track/format/trace_format.h"

/* All zeroes says that the recording goes on. The cause may be NULL. */
struct ending {
    enum end_reason reason;
    const char *cause;
};

struct trace_progress {
    struct heap_totals totals;
    uint64_t elapsed, file_size, lost;
    uint64_t pause_us; /* Of the thread that attaching borrowed, or 0. */
};
