/* The state that merge.c, which orders the threads' records, shares with stream.c, which decodes them. */
#pragma once

#include "track/channel/chunk_map.h"
#include "track/drain/channel_status.h"
#include "track/drain/slabs.h"
#include "track/drain/stack_tree.h"

#define MERGE_OUT_OF_MEMORY "the recorder ran out of memory"

struct merge_listener {
    /* May correct the module's path. The target waits for this, so the module is still mapped. */
    void (*locate_module)(void *context, struct module *module);
    void (*mark)(void *context, const char *label);
    void *context;
};

struct merge {
    struct channel *channel;
    struct chunk_map chunks;
    struct sink *sink;
    struct merge_listener listener;
    const char *failure; /* Once set, nothing more is read. */
    uint64_t event_count;

    struct stack_tree tree;
    struct stream *streams;
    uint32_t stream_count;
    size_t streams_capacity; /* In bytes, like the other capacities. */
    struct stream **queue;   /* A heap, by stamp. */
    size_t queue_count, queue_capacity;
    size_t chunks_in_round;

    struct event *releasing; /* Releases whose outcome is not known yet. */
    size_t releasing_count, releasing_capacity;
    struct module *modules;
    size_t module_count, modules_capacity;
    bool follows_slabs;
    struct slabs slabs;
    struct event batch[MAX_EVENTS_AT_ONCE];
    size_t batch_count;
};
