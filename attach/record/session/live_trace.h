/* One trace being written from a channel that is on. Only the session's thread uses it. */
#pragma once

#include "attach/record/common/options.h"
#include "attach/record/common/progress.h"
#include "attach/record/session/memory_lines.h"

/* A command that names several processes records all of them, or else changes no file. This futex word says which. */
enum start_decision { START_PENDING, START_APPROVED, START_CALLED_OFF };

struct live_trace_setup {
    const struct recording_options *options;
    const struct process *process;
    struct trace_file *file; /* Is claimed once the start decision allows. */
    _Atomic uint32_t *start_decision;
    struct channel *channel;
    struct symbol_cache *symbols;
    struct stamp_clock clock;
    uint64_t queue_size;
    bool attached;
    FILE *remarks;                    /* Gets lines for people. */
    const char *const *earlier_marks; /* Set before this trace began, in those of its relatives. */
    size_t earlier_mark_count;
    struct memory_lines *memory_lines;
};

/* Returns once the files of the process's modules are open. */
struct live_trace *live_trace_begin(const struct live_trace_setup *setup);

/* Moves what has arrived, then rests. The reason is END_STILL_RECORDING while the trace can go on. */
struct ending live_trace_step(struct live_trace *trace);

/* Calls `then` from another thread once the mark is in the file. */
void live_trace_mark(struct live_trace *trace, const char *label, trace_output_task *then, void *context);
void live_trace_warn(struct live_trace *trace, enum warning_topic topic, const char *text);
struct trace_progress live_trace_progress(const struct live_trace *trace);

/* Takes the last events and turns the channel off. Returns the ending, or a worse one. */
struct ending live_trace_stop(struct live_trace *trace, struct ending ending);

/* Completes the file and frees the trace. Returns whether the trace has all that was asked for. */
bool live_trace_finish(struct live_trace *trace, struct ending ending);
