#include "track/target/buffer.h"

#include "track/channel/alive_flag.h"

#include <sched.h>

enum {
    /* Going solo costs every other thread a cache miss, so it is not tried often. */
    EVENTS_BETWEEN_SOLOS = 256,
    WAKE_RECORDER_CHUNKS = BUDGET_CHUNKS / 4,
};

struct buffer_order buffer_order;

bool buffer_init(struct buffer *buffer, struct channel_writer *writer, uint32_t slot,
                 const struct channel_settings *settings)
{
    struct channel *channel = writer->chunks.channel;
    if (!chunk_map_extend(&writer->chunks, BUDGET_CHUNKS + slot + 1))
        return false;
    *buffer = (struct buffer){
        .position = CHUNK_WORDS - 1,
        .slot = &channel->slots[slot],
        .channel = channel,
        .writer = writer,
        .events_before_solo = EVENTS_BETWEEN_SOLOS,
        .drop_when_full = settings->drop_when_full,
        .time_every_event = settings->time_every_event,
        .use_cpu_counter = settings->use_cpu_counter,
    };
    buffer_order.solo = NULL;
    uint32_t count = channel->slot_count;
    while (count <= slot && !atomic_compare_exchange_weak(&channel->slot_count, &count, slot + 1)) {
    }
    return true;
}

void buffer_recover(struct buffer *buffer)
{
    buffer->words = chunk_map_words(&buffer->writer->chunks, buffer->position / CHUNK_WORDS);
}

bool channel_is_read(const struct channel *channel)
{
    return channel->state == CHANNEL_ON && channel->magic == CHANNEL_MAGIC && alive_flag_is_held(&channel->alive_flag);
}

void channel_wake_recorder(struct channel *channel)
{
    if (channel->recorder_asleep && atomic_exchange(&channel->recorder_asleep, 0))
        futex_wake(&channel->recorder_asleep, 1);
}

void channel_give_up(struct channel *channel, enum channel_state reason)
{
    atomic_compare_exchange_strong(&channel->state, &(uint32_t){CHANNEL_ON}, reason);
}

bool channel_wait_for_count(struct channel_writer *writer, _Atomic uint32_t *counter, uint32_t wanted,
                            uint64_t limit_ns)
{
    struct channel *channel = writer->chunks.channel;
    struct waiter waiter = {.budget = &writer->count_budget, .progress = &channel->heartbeat};
    for (uint32_t count; (int32_t)((count = *counter) - wanted) < 0 && channel_is_read(channel);) {
        if (waiter.waited_ns >= limit_ns || wait_budget_is_spent(waiter.budget))
            return false;
        channel_wake_recorder(channel);
        waiter_sleep(&waiter, counter, count);
    }
    return true;
}

/* The lowest free chunk, so that a recorder that keeps up keeps the memory in use small. 0 if there is none. */
static uint64_t claim_chunk(struct channel_writer *writer)
{
    struct channel *channel = writer->chunks.channel;
    uint64_t threads = channel->slot_count, mapped = writer->chunks.chunk_count;
    uint64_t limit = BUDGET_CHUNKS + threads < mapped ? BUDGET_CHUNKS + threads : mapped;
    for (uint64_t first = 0; first < limit; first += 64) {
        _Atomic uint64_t *in_use = &channel->chunk_in_use[first / 64];
        for (uint64_t free; (free = ~(*in_use | (first == 0)));) {
            uint64_t bit = free & -free, chunk = first + (uint64_t)__builtin_ctzll(free);
            if (chunk >= limit)
                return 0;
            if (atomic_fetch_or(in_use, bit) & bit)
                continue;
            if (chunk >= WAKE_RECORDER_CHUNKS + threads)
                channel_wake_recorder(channel);
            return chunk;
        }
    }
    return 0;
}

static uint64_t wait_for_chunk(struct channel_writer *writer)
{
    struct channel *channel = writer->chunks.channel;
    struct waiter waiter = {.budget = &writer->room_budget, .progress = &channel->heartbeat};
    while (channel_is_read(channel)) {
        uint32_t freed = channel->chunks_freed;
        uint64_t chunk = claim_chunk(writer);
        if (chunk)
            return chunk;
        channel->waiting_threads++;
        channel_wake_recorder(channel);
        enum wait_verdict verdict = waiter_sleep(&waiter, &channel->chunks_freed, freed);
        channel->waiting_threads--;
        if (verdict != WAIT_MAY_GO_ON)
            channel_give_up(channel, verdict == WAIT_IS_TOO_LONG ? CHANNEL_ABANDONED : CHANNEL_TOO_SLOW);
    }
    return 0;
}

uint64_t *buffer_switch_chunk(struct buffer *buffer)
{
    uint64_t chunk = channel_is_read(buffer->channel) ? claim_chunk(buffer->writer) : 0;
    if (!chunk && !buffer->drop_when_full)
        chunk = wait_for_chunk(buffer->writer);
    if (!chunk)
        return NULL;
    if (buffer->position < CHUNK_WORDS)
        buffer->slot->first_chunk = chunk;
    else
        buffer->words[buffer->position] = record_word(RECORD_NEXT, 0, chunk);
    atomic_signal_fence(memory_order_release);
    buffer->position = chunk * CHUNK_WORDS;
    buffer->words = chunk_map_words(&buffer->writer->chunks, chunk);
    return buffer->words + buffer->position;
}

/* The system's clock may be too coarse to tell a cause from its effect, so no two stamps are equal. */
__attribute__((noinline)) static uint64_t read_system_clock(uint32_t *cpu)
{
    *cpu = (uint32_t)sched_getcpu();
    uint64_t now = monotonic_ns(), last = buffer_order.last_stamp, stamp;
    do
        stamp = now > last ? now : last + 1;
    while (!atomic_compare_exchange_weak(&buffer_order.last_stamp, &last, stamp));
    return stamp;
}

uint64_t *buffer_write_stamp(struct buffer *buffer, uint64_t *out)
{
    if (UNLIKELY(--buffer->events_before_solo == 0)) {
        buffer->events_before_solo = EVENTS_BETWEEN_SOLOS;
        if (!buffer->time_every_event)
            buffer_order.solo = buffer;
    }
    uint32_t cpu;
    uint64_t stamp = LIKELY(buffer->use_cpu_counter) ? cpu_counter(&cpu) : read_system_clock(&cpu);
    /* This load comes after the reading of the clock. So a solo that it misses began later, and has a later stamp. */
    struct buffer *solo = atomic_load_explicit(&buffer_order.solo + cpu_zero_after(stamp), memory_order_acquire);
    if (UNLIKELY(solo && solo != buffer))
        atomic_store_explicit(&buffer_order.solo, NULL, memory_order_release);
    out[0] = record_word(RECORD_STAMP, 0, cpu);
    out[1] = stamp;
    return out + STAMP_WORDS;
}
