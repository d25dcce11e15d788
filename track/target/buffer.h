/* One thread's writing end of the channel. Runs in the target. */
#pragma once

#include "track/channel/chunk_map.h"

/* What the threads that write to one channel share. */
struct channel_writer {
    struct chunk_map chunks;
    struct wait_budget room_budget;  /* For waits for a chunk. When it is spent, the recording ends. */
    struct wait_budget count_budget; /* For channel_wait_for_count(). When it is spent, those waits are left out. */
};

struct buffer {
    uint64_t position; /* The next word to write. */
    uint64_t *words;   /* What to index with a position in the current chunk. */
    struct channel_slot *slot;
    struct channel *channel;
    struct channel_writer *writer;
    uint32_t events_before_solo;
    bool drop_when_full, time_every_event, use_cpu_counter;
};

/*
 * Events must be merged in an order that respects cause, but reading the clock costs as much as the rest of a hook. So
 * one thread at a time may go solo: its events share its last stamp until another thread has an event, which ends the
 * solo before that event can cause anything.
 */
extern struct buffer_order {
    _Alignas(2 * CACHE_LINE) _Atomic(struct buffer *) solo;
    _Atomic uint64_t last_stamp;
} buffer_order __attribute__((visibility("hidden")));

/* For one thread at a time. Fails if there is no address space for the chunk that another thread needs. */
bool buffer_init(struct buffer *buffer, struct channel_writer *writer, uint32_t slot,
                 const struct channel_settings *settings);

/* Mends a buffer whose thread may have left buffer_switch_chunk() halfway, by a longjmp from a signal handler. */
void buffer_recover(struct buffer *buffer);

uint64_t *buffer_switch_chunk(struct buffer *buffer);
uint64_t *buffer_write_stamp(struct buffer *buffer, uint64_t *out);

/* Whether a recorder still reads the channel. */
bool channel_is_read(const struct channel *channel);
void channel_wake_recorder(struct channel *channel);

/* Ends the recording from the target's side, with one of the states that give a reason. The first reason stays. */
void channel_give_up(struct channel *channel, enum channel_state reason);

/* Waits until the recorder has raised one of the channel's counters to `wanted`. Returns false if the time ran out. */
bool channel_wait_for_count(struct channel_writer *writer, _Atomic uint32_t *counter, uint32_t wanted,
                            uint64_t limit_ns);

/* Room for fewer than CHUNK_WORDS words. NULL when the event must be dropped, or no one reads any more. */
ALWAYS_INLINE uint64_t *buffer_reserve(struct buffer *buffer, size_t count)
{
    /* The last word of a chunk is kept for the link to the next. */
    if (UNLIKELY(buffer->position % CHUNK_WORDS + count >= CHUNK_WORDS))
        return buffer_switch_chunk(buffer);
    return buffer->words + buffer->position;
}

/* Takes up to STAMP_WORDS. */
ALWAYS_INLINE uint64_t *buffer_stamp(struct buffer *buffer, uint64_t *out)
{
    if (LIKELY(atomic_load_explicit(&buffer_order.solo, memory_order_acquire) == buffer))
        return out;
    return buffer_write_stamp(buffer, out);
}

ALWAYS_INLINE void buffer_publish(struct buffer *buffer, const uint64_t *end)
{
    enum { PREFETCH_WORDS = 48 };
    uint64_t position = (uint64_t)(end - buffer->words);
    buffer->position = position;
    /* Release: the records must be whole before read_heads() acquires the head. */
    atomic_store_explicit(&buffer->slot->head, position, memory_order_release);
    cpu_prefetch_for_writing(end + PREFETCH_WORDS);
}
