/* Writes what only a recorder can measure of a process's memory: free lists, shared memory and children. */
#pragma once

#include "attach/process/libc.h"
#include "attach/record/session/child_growth.h"
#include "attach/record/session/snapshots.h"
#include "track/drain/drain.h"

struct memory_lines {
    const struct process *process;
    struct drain *drain;
    struct snapshots *snapshots; /* Optional. They get the readings too. */
    struct free_lists *free_lists;
    _Atomic size_t *large_children;
    struct child_growth children;
    uint64_t start_anonymous;              /* Or 0, if the drain's first reading will do. */
    uint64_t children_bytes, shared_bytes; /* As last written. */
    uint64_t next_poll, next_look_at_maps, edge_start;

    /* The caller may set these before memory_lines_begin(). */
    bool has_other_allocator; /* The C library's free lists then tell only a part. */
    uint64_t set_up_bytes;
};

/*
 * Call this before the channel is on, so that no child falls between the two. Children that get traces of their own
 * need no lines. For those, give `large_children`: it counts the times that the process has collected children which
 * were larger than a helper command.
 */
void memory_lines_init(struct memory_lines *lines, const struct process *process, _Atomic size_t *large_children);
void memory_lines_deinit(struct memory_lines *lines);

/*
 * Takes the size that the process's growth counts from, where the drain's first reading would be too late. With
 * `since_birth`, that is its size at its fork or exec.
 */
void memory_lines_measure_start(struct memory_lines *lines, const struct channel *channel, bool since_birth);

/* After the trace's header, and before the drain's first reading. */
void memory_lines_begin(struct memory_lines *lines, struct drain *drain, struct snapshots *snapshots);

/* Call this often. */
void memory_lines_poll(struct memory_lines *lines);

/* For a moment at which a window may start or end. The drain must have read all that was published. */
void memory_lines_write_edge(struct memory_lines *lines);
