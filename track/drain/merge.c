/*
 * The heads are read twice. Whatever caused an event of the first look was published before it, so it is in the second
 * look at the latest, with an earlier stamp. A round therefore takes events by stamp, and ends at the first one that
 * only the second look saw. No thread can hold the others up by being idle or preempted.
 */
#include "track/drain/merge.h"

#include "track/drain/stream.h"

#include <limits.h>

static bool reserve_streams(struct merge *merge, size_t count)
{
    return pages_reserve(&merge->streams, &merge->streams_capacity, count * sizeof *merge->streams) &&
           pages_reserve(&merge->queue, &merge->queue_capacity, count * sizeof(struct stream *));
}

bool merge_init(struct merge *merge, struct channel *channel, struct sink *sink, struct merge_listener listener)
{
    *merge = (struct merge){
        .channel = channel, .chunks = {.channel = channel}, .sink = sink, .listener = listener, .tree = {.sink = sink}};
    merge->follows_slabs = channel->settings.follows_slabs;
    return reserve_streams(merge, 1);
}

void merge_deinit(struct merge *merge)
{
    for (uint32_t i = 0; i < merge->stream_count; i++)
        pages_unmap(merge->streams[i].stack.entries, merge->streams[i].stack.capacity);
    pages_unmap(merge->streams, merge->streams_capacity);
    pages_unmap(merge->queue, merge->queue_capacity);
    chunk_map_deinit(&merge->chunks);
    pages_unmap(merge->releasing, merge->releasing_capacity);
    pages_unmap(merge->modules, merge->modules_capacity);
    slabs_deinit(&merge->slabs);
    stack_tree_forget(&merge->tree);
}

static void read_heads(struct merge *merge, bool is_first_look)
{
    const struct channel *channel = merge->channel;
    uint32_t count = channel->slot_count;
    if (count > MAX_THREADS || count < merge->stream_count || channel->magic != CHANNEL_MAGIC) {
        merge->failure = CHANNEL_CORRUPT;
        return;
    }
    if (!reserve_streams(merge, count)) {
        merge->failure = MERGE_OUT_OF_MEMORY;
        return;
    }
    merge->stream_count = count;
    for (uint32_t slot = 0; slot < count; slot++) {
        struct stream *stream = &merge->streams[slot];
        /* Acquire: pairs with buffer_publish(). */
        stream->head = atomic_load_explicit(&channel->slots[slot].head, memory_order_acquire);
        if (stream->head && !stream->position) {
            stream->slot = (uint16_t)slot;
            if (!stream_enter_chunk(merge, stream, channel->slots[slot].first_chunk))
                return;
            stream->safe_head = stream->position = stream->chunk * CHUNK_WORDS;
        }
        if (is_first_look && !stream->is_behind)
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
            stream->next_stamp = stream_peek(stream);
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
        stream->is_behind &= stream->position != stream->safe_head;
        if (stream->position == stream->head)
            queue[0] = queue[--merge->queue_count];
        else if (!merge->failure)
            stream->next_stamp = stream_peek(stream);
        sift_down(merge, 0);
    }
    streams_flush_events(merge);
    if (merge->chunks_in_round && merge->channel->waiting_threads)
        futex_wake(&merge->channel->chunks_freed, INT_MAX);
}

void merge_catch_up(struct merge *merge)
{
    merge_look(merge);
    for (uint32_t slot = 0; slot < merge->stream_count; slot++)
        merge->streams[slot].is_behind = merge->streams[slot].position != merge->streams[slot].safe_head;
    /* Each round finishes at least one thread's pending records, so many more rounds mean corrupt stamps. */
    for (uint32_t round = 0; !merge->failure; round++) {
        merge_read(merge);
        bool is_any_behind = false;
        for (uint32_t slot = 0; slot < merge->stream_count; slot++)
            is_any_behind |= merge->streams[slot].is_behind;
        if (!is_any_behind)
            return;
        if (round > 4 * merge->stream_count + 64)
            merge->failure = CHANNEL_CORRUPT;
        merge_look(merge);
    }
}
