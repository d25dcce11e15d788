/* Makes a result, from which any output can be written, out of a snapshot of a running recording. */
#pragma once

#include "attach/analysis/result.h"
#include "attach/write/heap_snapshot.h"

/* A recording at one moment. */
struct recording_snapshot {
    struct heap_snapshot heap;
    struct trace_facts facts; /* Without its texts. */
    char *warnings[WARNING_TOPIC_COUNT];
    struct memory_account memory;
};

/* The names that have been looked up for one recording's snapshots so far. */
struct snapshot_names {
    struct catalog catalog;
    ARRAY(uint32_t) addresses, nodes; /* The catalog's number for each of the snapshot's, or 0. */
    ARRAY(uint32_t) path;             /* Nodes that wait for their parents. */
    struct index modules;             /* Those whose build ids are in the catalog. */
};

void snapshot_names_init(struct snapshot_names *names);
void snapshot_names_deinit(struct snapshot_names *names);

/*
 * Initialises the result, which refers to the names' catalog. With `live_stacks_only` the other stacks count in the
 * totals but are not listed, which saves naming them. A snapshot has no history: no trends, and only the total's peak.
 */
void snapshot_result_init(struct result *result, const struct recording_snapshot *snapshot,
                          struct snapshot_names *names, bool live_stacks_only);
