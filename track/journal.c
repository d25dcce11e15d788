#include "track/journal.h"

#include "track/stream.h"

#include <limits.h>
#include <time.h>

enum {
    TICK_NS = 10 * NS_PER_MS,
    EARLY_SUMMARY_TICK_NS = 100 * NS_PER_MS,
    EARLY_SUMMARY_SECONDS = 10,
    IDLE_TICK_NS = NS_PER_SECOND,
    FLUSH_NS = NS_PER_SECOND / 2,
    /* A busy target is read often, so that the few chunks in use stay in its cache. */
    BUSY_EVENTS = 500,
    BUSY_REST_NS = NS_PER_MS / 2,
    FLOOD_EVENTS = 20000,
    IDLE_REST_NS = 25 * NS_PER_MS,
};

void journal_write_header(struct fd_writer *out, const struct journal_subject *subject, uint64_t start_unix_ms)
{
    trace_write_header(out, &(struct trace_header){subject->kind, subject->pid, start_unix_ms, subject->name,
                                                   subject->command_line, subject->attached, subject->sample_interval});
}

void journal_begin(struct journal *journal, const struct journal_subject *subject)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    journal->subject = *subject;
    journal->start_unix_ms = (uint64_t)(now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS);
    journal_write_header(&journal->out, subject, journal->start_unix_ms);
}

/* These lines describe the moment between two ticks, so they come before a mark that starts or ends a window there. */
static struct memory_use write_memory(struct journal *journal, bool is_edge)
{
    if (journal->subject.describe_memory)
        journal->subject.describe_memory(journal->subject.context, is_edge);
    struct memory_use now = memory_gauge_read(&journal->gauge, journal->merge.channel);
    if (now.resident && now.anonymous != journal->memory.anonymous) {
        trace_write_number(&journal->out, TAG_ANONYMOUS, now.anonymous);
        journal->memory.anonymous = now.anonymous;
    }
    if (journal->subject.note_memory)
        journal->subject.note_memory(journal->subject.context, journal->memory.anonymous);
    return now;
}

static void write_resident_size(struct journal *journal, struct memory_use now)
{
    if (now.resident && now.resident != journal->memory.resident) {
        trace_write_number(&journal->out, TAG_RESIDENT, now.resident / PAGE_BYTES);
        journal->memory.resident = now.resident;
    }
}

/* The label may be NULL. */
static void start_tick(struct journal *journal, const char *label, bool is_edge)
{
    journal->merge.sink->end_tick(journal->merge.sink);
    uint64_t lost = journal->merge.channel->lost;
    if (lost >> 56)
        journal->merge.failure = MERGE_CORRUPT;
    if (lost > journal->lost && !journal->merge.failure) {
        trace_write_number(&journal->out, TAG_LOST, lost - journal->lost);
        journal->lost = lost;
    }
    struct memory_use memory = write_memory(journal, is_edge);
    journal->tick_ns = journal->clock.elapsed_ns;
    trace_write_number(&journal->out, TAG_TICK, journal->tick_ns / NS_PER_MS);
    if (label)
        trace_write_text(&journal->out, TAG_MARK, label);
    write_resident_size(journal, memory);
}

static void write_mark(void *journal, const char *label)
{
    start_tick(journal, label, false);
}

static void locate_module(void *context, struct module *module)
{
    const struct journal_subject *subject = &((struct journal *)context)->subject;
    subject->locate_module(subject->context, module);
}

bool journal_connect(struct journal *journal, struct channel *channel, struct sink *sink)
{
    if (!merge_init(&journal->merge, channel, sink, (struct merge_listener){locate_module, write_mark, journal}))
        return false;
    journal->gauge = (struct memory_gauge){.open_entry = journal->subject.open_proc_entry, journal->subject.context};
    write_resident_size(journal, write_memory(journal, false));
    return true;
}

void journal_deinit(struct journal *journal)
{
    merge_deinit(&journal->merge);
}

static const char *find_failure(const struct journal *journal, uint32_t state)
{
    return journal->merge.failure ? journal->merge.failure : channel_failure(journal->merge.channel, state);
}

/* The target waits a moment in exit(), because its memory cannot be measured once it has gone. */
static void measure_before_exit(struct journal *journal)
{
    struct channel *channel = journal->merge.channel;
    merge_catch_up(&journal->merge);
    start_tick(journal, NULL, true);
    journal->has_seen_exit = true;
    channel->exit_seen = true;
    futex_wake(&channel->exit_seen, INT_MAX);
}

static uint64_t tick_interval(const struct journal *journal, bool has_events)
{
    if (journal->subject.kind != TRACE_SUMMARY)
        return has_events ? TICK_NS : IDLE_TICK_NS;
    bool is_early = journal->clock.elapsed_ns / NS_PER_SECOND < EARLY_SUMMARY_SECONDS;
    return is_early ? EARLY_SUMMARY_TICK_NS : IDLE_TICK_NS;
}

const char *journal_step(struct journal *journal)
{
    struct merge *merge = &journal->merge;
    uint64_t events_before = merge->event_count;
    bool has_events = merge_look(merge);
    stamp_clock_read(&journal->clock);
    uint64_t now = journal->clock.elapsed_ns;
    if (now - journal->tick_ns >= tick_interval(journal, has_events))
        start_tick(journal, NULL, false);
    if (has_events) {
        journal->event_ns = now;
        merge_read(merge);
    }
    journal->events_in_step = merge->event_count - events_before;
    if (merge->channel->exiting && !journal->has_seen_exit)
        measure_before_exit(journal);
    if (now - journal->flush_ns >= FLUSH_NS) {
        journal->flush_ns = now;
        fd_writer_flush(&journal->out);
    }
    /* Threads that wait for room give up when the heartbeat stops. It beats only while there is something to read:
     * otherwise no room will come, and they would wait for ever. */
    merge->channel->heartbeat += has_events;
    return find_failure(journal, merge->channel->state);
}

void journal_rest(struct journal *journal)
{
    if (journal->events_in_step >= FLOOD_EVENTS)
        return;
    bool is_idle = journal->clock.elapsed_ns - journal->event_ns > IDLE_TICK_NS;
    uint64_t rest = journal->events_in_step >= BUSY_EVENTS ? BUSY_REST_NS : is_idle ? IDLE_REST_NS : TICK_NS / 2;
    _Atomic uint32_t *asleep = &journal->merge.channel->recorder_asleep;
    *asleep = 1;
    futex_wait(asleep, 1, rest);
    *asleep = 0;
}

static void catch_up(struct journal *journal)
{
    journal_step(journal);
    merge_catch_up(&journal->merge);
    stamp_clock_read(&journal->clock);
}

void journal_mark(struct journal *journal, const char *label)
{
    catch_up(journal);
    start_tick(journal, label, true);
    fd_writer_flush(&journal->out);
}

void journal_warn(struct journal *journal, enum warning_topic topic, const char *text)
{
    trace_write_warning(&journal->out, topic, text);
}

const char *journal_stop(struct journal *journal)
{
    /* Read first, and turn the channel off afterwards. The other way round, the trace could hold one thread's event
     * and lack the earlier event of another thread that led to it. */
    struct channel *channel = journal->merge.channel;
    catch_up(journal);
    const char *failure = find_failure(journal, atomic_exchange(&channel->state, CHANNEL_OFF));
    futex_wake(&channel->chunks_freed, INT_MAX);
    start_tick(journal, NULL, true);
    return failure;
}

void journal_end(struct journal *journal, enum end_reason reason, const char *cause)
{
    trace_write_end(&journal->out, reason, cause);
    fd_writer_flush(&journal->out);
}
