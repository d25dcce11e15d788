/* Reads all threads' records from a channel, which it does not trust, and gives a sink the events in causal order. */
#pragma once

#include "track/channel/chunk_map.h"
#include "track/drain/sink.h"
#include "track/drain/stack_tree.h"

enum { MERGE_BATCH = 512 };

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
    struct event batch[MERGE_BATCH];
    size_t batch_count;
};

bool merge_init(struct merge *merge, struct channel *channel, struct sink *sink, struct merge_listener listener);
void merge_deinit(struct merge *merge);

/* Looks at what has been published, and says whether there is any of it for merge_read(). */
bool merge_look(struct merge *merge);
void merge_read(struct merge *merge);

/* Reads at least all that was published before the call. */
void merge_catch_up(struct merge *merge);
