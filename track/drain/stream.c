#include "track/drain/stream.h"

#include <limits.h>
#include <string.h>

enum {
    SIZE_BITS = 48, /* More than any block or mapping needs. */
    MAX_RELEASING = 4 * MAX_THREADS,
    /* Waking a waiting thread for every chunk would have it sleep again at once. */
    CHUNKS_BETWEEN_WAKES = 128,
};

void streams_flush_events(struct merge *merge)
{
    if (merge->follows_slabs && !slabs_filter(&merge->slabs, merge->sink, merge->batch, merge->batch_count))
        merge->failure = MERGE_OUT_OF_MEMORY;
    if (!merge->follows_slabs && merge->batch_count)
        merge->sink->events(merge->sink, merge->batch, merge->batch_count);
    merge->event_count += merge->batch_count;
    merge->batch_count = 0;
}

ALWAYS_INLINE struct event *add_event(struct merge *merge)
{
    if (UNLIKELY(merge->batch_count == MAX_EVENTS_AT_ONCE))
        streams_flush_events(merge);
    return &merge->batch[merge->batch_count++];
}

/* The target may change a word at any time, so each is read once. */
ALWAYS_INLINE uint64_t load(const uint64_t *word)
{
    return *(const volatile uint64_t *)word;
}

ALWAYS_INLINE uint64_t address_in(uint64_t word)
{
    return word >> RECORD_VALUE_SHIFT | ((word >> RECORD_CALL_SHIFT & 31) == CALL_POOL ? POOL_ADDRESS_BIT : 0);
}

/* Field by field and in place: copying a structure that was just built stalls the CPU. */
ALWAYS_INLINE struct event *fill_event(struct event *event, const struct stream *stream, enum event_type type,
                                       uint64_t word, uint64_t size)
{
    event->address = address_in(word);
    event->size = size;
    event->stamp = stream->stamp;
    event->slot = stream->slot;
    event->cpu = stream->cpu;
    event->type = (uint8_t)type;
    event->call = word >> RECORD_CALL_SHIFT & 31;
    return event;
}

static void settle_release(struct merge *merge, size_t index, bool happened)
{
    if (happened)
        *add_event(merge) = merge->releasing[index];
    merge->releasing[index] = merge->releasing[--merge->releasing_count];
}

/* If memory is handed out again while a realloc or munmap of it is under way, that call has released it. */
static void settle_reused(struct merge *merge, const struct event *event)
{
    for (size_t i = merge->releasing_count; i-- > 0;) {
        const struct event *release = &merge->releasing[i];
        if (event->type != EVENT_MAP
                ? release->type == EVENT_FREE && release->address == event->address
                : release->type == EVENT_UNMAP && release->address < event->address + event->size &&
                      event->address < release->address + release->size)
            settle_release(merge, i, true);
    }
}

static void settle_own(struct merge *merge, const struct event *event, bool happened)
{
    for (size_t i = merge->releasing_count; i-- > 0;)
        if (merge->releasing[i].slot == event->slot && merge->releasing[i].address == event->address) {
            settle_release(merge, i, happened);
            return;
        }
}

static void begin_release(struct merge *merge, const struct event *event)
{
    if (merge->releasing_count == MAX_RELEASING)
        merge->failure = CHANNEL_CORRUPT;
    else if (!pages_reserve(&merge->releasing, &merge->releasing_capacity,
                            (merge->releasing_count + 1) * sizeof *event))
        merge->failure = MERGE_OUT_OF_MEMORY;
    else
        merge->releasing[merge->releasing_count++] = *event;
}

/* Returns NULL on failure. */
ALWAYS_INLINE struct event *add_with_stack(struct merge *merge, const struct stream *stream, enum event_type type,
                                           uint64_t word, uint64_t size)
{
    if (UNLIKELY(!stream->stack.depth || !address_in(word) || size >> SIZE_BITS)) {
        merge->failure = CHANNEL_CORRUPT;
        return NULL;
    }
    uint32_t node = stack_tree_find(&merge->tree, &stream->stack);
    if (UNLIKELY(!node)) {
        merge->failure = MERGE_OUT_OF_MEMORY;
        return NULL;
    }
    if (UNLIKELY(merge->releasing_count))
        settle_reused(merge, &(struct event){.type = (uint8_t)type, .address = address_in(word), .size = size});
    struct event *event = fill_event(add_event(merge), stream, type, word, size);
    event->node = node;
    return event;
}

ALWAYS_INLINE size_t read_frames(struct merge *merge, struct thread_stack *stack, const uint64_t *ips, uint64_t value,
                                 size_t room)
{
    size_t count = value & 0xffff, kept = value >> 16, size = (kept + count + 1) * sizeof *stack->entries;
    if (UNLIKELY(kept > stack->depth || kept + count > MAX_DEPTH + 1 || count > room)) {
        merge->failure = CHANNEL_CORRUPT;
        return 0;
    }
    if (UNLIKELY(size > stack->capacity) && !pages_reserve(&stack->entries, &stack->capacity, size)) {
        merge->failure = MERGE_OUT_OF_MEMORY;
        return 0;
    }
    struct stack_level *entry = stack->entries + kept;
    uint64_t hash = entry->hash;
    for (size_t i = 0; i < count; i++) {
        uint64_t ip = load(&ips[i]);
        hash = hash_extend(hash, ip);
        *++entry = (struct stack_level){ip, hash};
    }
    stack->depth = kept + count;
    return count;
}

static void add_module(struct merge *merge, const struct module *module)
{
    size_t count = 0;
    for (size_t i = 0; i < merge->module_count; i++)
        if (memcmp(&merge->modules[i], module, sizeof *module) == 0)
            return;
    for (size_t i = 0; i < merge->module_count; i++) {
        const struct module_layout *other = &merge->modules[i].layout;
        if (other->end <= module->layout.start || module->layout.end <= other->start)
            memmove(&merge->modules[count++], &merge->modules[i], sizeof *module);
    }
    bool replaces = count != merge->module_count;
    if (!pages_reserve(&merge->modules, &merge->modules_capacity, (count + 1) * sizeof *module)) {
        merge->failure = MERGE_OUT_OF_MEMORY;
        return;
    }
    merge->modules[count] = *module;
    merge->module_count = count + 1;
    if (replaces)
        stack_tree_forget(&merge->tree);
    merge->sink->modules(merge->sink, merge->modules, merge->module_count, replaces);
}

static void read_module(struct merge *merge, const uint64_t *bytes, size_t size)
{
    struct module module = {0};
    memcpy(&module, bytes, size);
    if (module.layout.segment_count > MODULE_MAX_SEGMENTS || module.build_id_size > MODULE_MAX_BUILD_ID ||
        module.layout.start >= module.layout.end || merge->module_count > 16 * (size_t)MAX_MODULES) {
        merge->failure = CHANNEL_CORRUPT;
        return;
    }
    merge->listener.locate_module(merge->listener.context, &module);
    size_t length = strlen(module.path);
    memset(module.path + length, 0, sizeof module.path - length);
    add_module(merge, &module);
    merge->channel->modules_read++;
    futex_wake(&merge->channel->modules_read, INT_MAX);
}

bool stream_enter_chunk(struct merge *merge, struct stream *stream, uint64_t chunk)
{
    bool exists = chunk && chunk < MAX_CHUNKS;
    if (!exists || !chunk_map_extend(&merge->chunks, chunk + 1)) {
        merge->failure = exists ? MERGE_OUT_OF_MEMORY : CHANNEL_CORRUPT;
        return false;
    }
    stream->chunk = chunk;
    stream->words = chunk_map_words(&merge->chunks, chunk);
    return true;
}

static void follow_link(struct merge *merge, struct stream *stream, uint64_t next_chunk)
{
    struct channel *channel = merge->channel;
    uint64_t finished = stream->chunk;
    /* Links that go on for more chunks than can be in use form a loop. */
    if (++merge->chunks_in_round > BUDGET_CHUNKS + merge->stream_count)
        merge->failure = CHANNEL_CORRUPT;
    if (merge->failure || !stream_enter_chunk(merge, stream, next_chunk))
        return;
    atomic_fetch_and(&channel->chunk_in_use[finished / 64], ~(UINT64_C(1) << finished % 64));
    if (merge->chunks_in_round % CHUNKS_BETWEEN_WAKES == 1) {
        channel->heartbeat++;
        channel->chunks_freed++;
        if (channel->waiting_threads && merge->chunks_in_round > 1)
            futex_wake(&channel->chunks_freed, 1);
    }
}

/* Returns the number of words after the first. */
__attribute__((noinline)) static size_t read_rare(struct merge *merge, struct stream *stream, uint64_t word,
                                                  const uint64_t *rest, size_t room)
{
    uint64_t value = word >> RECORD_VALUE_SHIFT;
    struct event event = {0};
    fill_event(&event, stream, EVENT_FREE, word, load(rest));
    switch (word & 15) {
    case RECORD_MAP: {
        uint64_t mode = load(rest + 1);
        struct event *mapping = add_with_stack(merge, stream, EVENT_MAP, word, event.size);
        if (mapping) {
            mapping->protection = (uint8_t)mode;
            mapping->flags = (uint32_t)(mode >> 32);
        }
        return 2;
    }
    case RECORD_SLAB:
        if (!merge->follows_slabs || !event.address || event.size >> SIZE_BITS || event.call == CALL_POOL)
            break;
        event.type = EVENT_SLAB;
        settle_reused(merge, &event);
        *add_event(merge) = event;
        return 1;
    case RECORD_RELEASING:
        /* No call can release that much, so this one will fail. */
        if (event.size >> SIZE_BITS)
            return 1;
        event.type = event.size > LENGTH_IN_ENCLOSURE ? EVENT_UNMAP : EVENT_FREE;
        begin_release(merge, &event);
        return 1;
    case RECORD_RELEASED:
    case RECORD_KEPT:
        settle_own(merge, &event, (word & 15) == RECORD_RELEASED);
        return 0;
    case RECORD_THREAD: {
        char name[THREAD_NAME_SIZE + 1] = {0};
        if (value > INT32_MAX)
            break;
        memcpy(name, rest, THREAD_NAME_SIZE);
        streams_flush_events(merge);
        merge->sink->thread(merge->sink, stream->slot, (uint32_t)value, name);
        return words_for(THREAD_NAME_SIZE);
    }
    case RECORD_MODULE:
        if (value >= sizeof(struct module) || words_for(value) > room)
            break;
        read_module(merge, rest, value);
        return words_for(value);
    case RECORD_MARK: {
        char label[MAX_MARK_LENGTH + 1] = {0};
        if (value > MAX_MARK_LENGTH || words_for(value) > room)
            break;
        memcpy(label, rest, value);
        streams_flush_events(merge);
        merge->listener.mark(merge->listener.context, label);
        return words_for(value);
    }
    default:
        break;
    }
    merge->failure = CHANNEL_CORRUPT;
    return 0;
}

void stream_read(struct merge *merge, struct stream *stream, uint64_t last_stamp)
{
    enum { PREFETCH_WORDS = 64 };
    const uint64_t *words = stream->words;
    const uint64_t safe_head = stream->safe_head;
    uint64_t position = stream->position, chunk_end = (stream->chunk + 1) * CHUNK_WORDS;
    bool is_first = true;
    for (; position != safe_head && LIKELY(!merge->failure); is_first = false) {
        if (UNLIKELY(position >= chunk_end)) {
            merge->failure = CHANNEL_CORRUPT;
            break;
        }
        const uint64_t word = load(&words[position]), *rest = &words[++position];
        __builtin_prefetch(rest + PREFETCH_WORDS);
        switch (word & 15) {
        case RECORD_FREE:
            fill_event(add_event(merge), stream, EVENT_FREE, word, 0);
            break;
        case RECORD_FRAMES:
            position += read_frames(merge, &stream->stack, rest, word >> RECORD_VALUE_SHIFT, chunk_end - position);
            break;
        case RECORD_ALLOCATE:
            add_with_stack(merge, stream, EVENT_ALLOCATE, word, load(rest));
            position++;
            break;
        case RECORD_STAMP: {
            uint64_t stamp = load(rest);
            if (stamp > last_stamp && !is_first) {
                stream->position = position - 1;
                return;
            }
            stream->stamp = stamp;
            stream->cpu = (uint16_t)(word >> RECORD_VALUE_SHIFT);
            position++;
            break;
        }
        case RECORD_NEXT:
            follow_link(merge, stream, word >> RECORD_VALUE_SHIFT);
            words = stream->words;
            position = stream->chunk * CHUNK_WORDS;
            chunk_end = position + CHUNK_WORDS;
            break;
        default:
            position += read_rare(merge, stream, word, rest, chunk_end - position);
        }
    }
    stream->position = position;
}

uint64_t stream_peek(const struct stream *stream)
{
    const uint64_t *record = &stream->words[stream->position];
    return (load(record) & 15) == RECORD_STAMP ? load(record + 1) : stream->stamp;
}
