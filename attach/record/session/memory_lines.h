/* Writes what only a recorder can measure of a process's memory: free lists, shared memory and children. */
#pragma once

#include "attach/process/glibc_arenas.h"
#include "attach/record/session/child_growth.h"
#include "attach/record/session/snapshots.h"
#include "track/drain/drain.h"

struct memory_lines {
    struct drain *drain;
    const struct process *process;
    struct snapshots *snapshots; /* Optional. They get the readings too. */
    struct glibc_arenas arenas;
    _Atomic size_t *large_children;
    struct child_growth children;
    uint64_t children_bytes, shared_bytes; /* As last written. */
    uint64_t next_poll, next_look_at_maps;
};

/*
 * Children that get traces of their own need no lines. For those, give `large_children`: it counts the times that the
 * process has collected children which were larger than a helper command.
 */
void memory_lines_init(struct memory_lines *lines, struct drain *drain, const struct process *process,
                       _Atomic size_t *large_children);
void memory_lines_deinit(struct memory_lines *lines);

/* Before the drain's first reading: gives the size at the process's fork or exec, so that the rest counts as a rise. */
void memory_lines_write_late_start(struct memory_lines *lines, const struct channel *channel);

/* Call this often. */
void memory_lines_poll(struct memory_lines *lines);

/* For a moment at which a window may start or end. The drain must have read all that was published. */
void memory_lines_write_edge(struct memory_lines *lines);
