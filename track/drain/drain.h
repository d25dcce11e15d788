/*
 * Keeps one trace going: moves events from the channel to a sink, and writes the lines that every kind of trace has.
 * The recorder runs it, and so does the library when it is alone.
 */
#pragma once

#include "track/drain/channel_status.h"
#include "track/drain/memory_gauge.h"
#include "track/drain/merge.h"
#include "track/drain/stamp_clock.h"
#include "track/format/trace_lines.h"

struct drain_subject {
    enum trace_kind kind;
    uint64_t pid;
    const char *name, *command_line;
    bool attached;
    uint64_t sample_interval;
    /* These get `context`. */
    proc_opener *open_proc_entry;
    void (*locate_module)(void *context, struct module *module);
    /* Optional. Adds lines at the end of a tick. At an edge, a window may start or end, and the merge is idle. */
    void (*describe_memory)(void *context, bool is_edge);
    /* Optional. Follows describe_memory(), with the anonymous memory that the trace now gives, or with 0. */
    void (*note_memory)(void *context, uint64_t anonymous);
    void *context;
};

struct drain {
    struct drain_subject subject;
    struct stamp_clock clock;
    struct merge merge;
    uint64_t start_unix_ms, lost;
    uint64_t tick_ns, flush_ns, event_ns; /* When each last happened. */
    struct memory_gauge gauge;
    struct memory_use memory; /* As last written. */
    uint64_t events_in_step;
    bool has_seen_exit;
    struct fd_writer out;
};

/* `out` and `clock` are ready. Writes the header, after which the sink may write its own. */
void drain_begin(struct drain *drain, const struct drain_subject *subject);
bool drain_connect(struct drain *drain, struct channel *channel, struct sink *sink);
void drain_deinit(struct drain *drain);

/* Reads what has arrived. Returns why the trace cannot go on, or NULL. */
const char *drain_step(struct drain *drain);

/* Sleeps for as long as the latest step suggests, or until channel_wake_recorder(). */
void drain_rest(struct drain *drain);

/* Puts the mark after all that was published before the call. */
void drain_mark(struct drain *drain, const char *label);
void drain_warn(struct drain *drain, enum warning_topic topic, const char *text);

/* Turns the channel off and reads the rest of it. Returns why that is not all that happened until then, or NULL. */
const char *drain_stop(struct drain *drain);

/* `cause` may be NULL. */
void drain_end(struct drain *drain, enum end_reason reason, const char *cause);
