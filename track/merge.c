/*
 * The heads are read twice. Whatever caused an event of the first look was published before it, so it is in the second
 * look at the latest, with an earlier stamp. A round therefore takes events by stamp, and ends at the first one that
 * only the second look saw. No thread can hold the others up by being idle or preempted.
 */
#include "track/stream.h"

#include <limits.h>

bool merge_init(struct merge *merge, struct channel *channel, struct sink *sink, struct merge_listener listener)
{
    *merge = (struct merge){
        .channel = channel,
        .sink = sink,
        .listener = listener,
        .tree = {.sink = sink},
        .streams = pages_map(MAX_THREADS * sizeof *merge->streams),
        .queue = pages_map(MAX_THREADS * sizeof(struct stream *)),
    };
    return merge->streams && merge->queue;
}

void merge_deinit(struct merge *merge)
{
    for (uint32_t i = 0; i < merge->stream_count; i++)
        pages_unmap(merge->streams[i].stack.entries, merge->streams[i].stack.capacity);
    pages_unmap(merge->streams, MAX_THREADS * sizeof *merge->streams);
    pages_unmap(merge->queue, MAX_THREADS * sizeof(struct stream *));
    pages_unmap(merge->releasing, merge->releasing_capacity);
    pages_unmap(merge->modules, merge->modules_capacity);
    stack_tree_forget(&merge->tree);
}

static void read_heads(struct merge *merge, bool is_first_look)
{
    const struct channel *channel = merge->channel;
    uint32_t count = channel->slot_count;
    if (count > MAX_THREADS || count < merge->stream_count || channel->magic != CHANNEL_MAGIC) {
        merge->failure = MERGE_CORRUPT;
        return;
    }
    merge->stream_count = count;
    for (uint32_t slot = 0; slot < count; slot++) {
        struct stream *stream = &merge->streams[slot];
        /* Acquire: pairs with buffer_publish(). */
        stream->head = atomic_load_explicit(&channel->slots[slot].head, memory_order_acquire);
        if (stream->head && !stream->position) {
            stream->slot = (uint16_t)slot;
            stream->chunk = channel->slots[slot].first_chunk;
            stream->safe_head = stream->position = stream->chunk * CHUNK_WORDS;
            if (!stream->chunk || stream->chunk >= MAX_CHUNKS) {
                merge->failure = MERGE_CORRUPT;
                return;
            }
        }
        if (is_first_look && !stream->owes)
            stream->safe_head = stream->head;
    }
}

static void sift_down(struct merge *merge, size_t index)
{
    struct stream **queue = merge->queue, *stream = queue[index];
    for (size_t child; (child = 2 * index + 1) < merge->queue_count; index = child) {
        child += child + 1 < merge->queue_count && queue[child + 1]->next_stamp < queue[child]->next_stamp;
        if (stream->next_stamp <= queue[child]->next_stamp)
            break;
        queue[index] = queue[child];
    }
    queue[index] = stream;
}

bool merge_look(struct merge *merge)
{
    merge->queue_count = 0;
    if (!merge->failure)
        read_heads(merge, true);
    if (!merge->failure)
        read_heads(merge, false);
    for (uint32_t slot = 0; !merge->failure && slot < merge->stream_count; slot++) {
        struct stream *stream = &merge->streams[slot];
        if (stream->position != stream->head) {
            stream->next_stamp = stream_peek(merge, stream);
            merge->queue[merge->queue_count++] = stream;
        }
    }
    for (size_t index = merge->queue_count / 2; index-- > 0;)
        sift_down(merge, index);
    return merge->queue_count > 0;
}

void merge_read(struct merge *merge)
{
    struct stream **queue = merge->queue;
    merge->chunks_in_round = 0;
    while (merge->queue_count && queue[0]->position != queue[0]->safe_head && !merge->failure) {
        struct stream *stream = queue[0];
        uint64_t last_stamp = UINT64_MAX;
        for (size_t child = 1; child < 3 && child < merge->queue_count; child++)
            last_stamp = queue[child]->next_stamp < last_stamp ? queue[child]->next_stamp : last_stamp;
        stream_read(merge, stream, last_stamp);
        stream->owes &= stream->position != stream->safe_head;
        if (stream->position == stream->head)
            queue[0] = queue[--merge->queue_count];
        else if (!merge->failure)
            stream->next_stamp = stream_peek(merge, stream);
        sift_down(merge, 0);
    }
    merge_flush_batch(merge);
    if (merge->chunks_in_round && merge->channel->waiting_threads)
        futex_wake(&merge->channel->chunks_freed, INT_MAX);
}

void merge_catch_up(struct merge *merge)
{
    merge_look(merge);
    for (uint32_t slot = 0; slot < merge->stream_count; slot++)
        merge->streams[slot].owes = merge->streams[slot].position != merge->streams[slot].safe_head;
    /* Each round pays a debt or reads a thread's last unstamped records, unless the target makes its stamps up. */
    for (uint32_t round = 0; !merge->failure; round++) {
        merge_read(merge);
        bool owed = false;
        for (uint32_t slot = 0; slot < merge->stream_count; slot++)
            owed |= merge->streams[slot].owes;
        if (!owed)
            return;
        if (round > 4 * merge->stream_count + 64)
            merge->failure = MERGE_CORRUPT;
        merge_look(merge);
    }
}
