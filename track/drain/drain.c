#include "track/drain/drain.h"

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

void drain_begin(struct drain *drain, const struct drain_subject *subject)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    drain->subject = *subject;
    drain->start_unix_ms = (uint64_t)(now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS);
    trace_write_header(&drain->out,
                       &(struct trace_header){subject->kind, subject->pid, drain->start_unix_ms, subject->name,
                                              subject->command_line, subject->attached, subject->sample_interval});
}

/* These lines describe the moment between two ticks, so they come before a mark that starts or ends a window there. */
static struct memory_use write_memory(struct drain *drain, bool is_edge)
{
    if (drain->subject.describe_memory)
        drain->subject.describe_memory(drain->subject.context, is_edge);
    struct memory_use now = memory_gauge_read(&drain->gauge, drain->merge.channel);
    if (now.resident && now.anonymous != drain->memory.anonymous) {
        trace_write_number(&drain->out, TAG_ANONYMOUS, now.anonymous);
        drain->memory.anonymous = now.anonymous;
    }
    if (drain->subject.note_memory)
        drain->subject.note_memory(drain->subject.context, drain->memory.anonymous);
    return now;
}

static void write_resident_size(struct drain *drain, struct memory_use now)
{
    if (now.resident && now.resident != drain->memory.resident) {
        trace_write_number(&drain->out, TAG_RESIDENT, now.resident / PAGE_BYTES);
        drain->memory.resident = now.resident;
    }
}

/* The label may be NULL. */
static void start_tick(struct drain *drain, const char *label, bool is_edge)
{
    drain->merge.sink->end_tick(drain->merge.sink);
    uint64_t lost = drain->merge.channel->lost;
    if (lost >> 56)
        drain->merge.failure = CHANNEL_CORRUPT;
    if (lost > drain->lost && !drain->merge.failure) {
        trace_write_number(&drain->out, TAG_LOST, lost - drain->lost);
        drain->lost = lost;
    }
    struct memory_use memory = write_memory(drain, is_edge);
    drain->tick_ns = drain->clock.elapsed_ns;
    trace_write_number(&drain->out, TAG_TICK, drain->tick_ns / NS_PER_MS);
    if (label)
        trace_write_text(&drain->out, TAG_MARK, label);
    write_resident_size(drain, memory);
}

static void write_mark(void *drain, const char *label)
{
    start_tick(drain, label, false);
}

static void locate_module(void *context, struct module *module)
{
    const struct drain_subject *subject = &((struct drain *)context)->subject;
    subject->locate_module(subject->context, module);
}

bool drain_connect(struct drain *drain, struct channel *channel, struct sink *sink)
{
    if (!merge_init(&drain->merge, channel, sink, (struct merge_listener){locate_module, write_mark, drain}))
        return false;
    drain->gauge = (struct memory_gauge){.open_entry = drain->subject.open_proc_entry, drain->subject.context};
    write_resident_size(drain, write_memory(drain, false));
    return true;
}

void drain_deinit(struct drain *drain)
{
    merge_deinit(&drain->merge);
}

static const char *find_failure(const struct drain *drain, uint32_t state)
{
    return drain->merge.failure ? drain->merge.failure : channel_failure(drain->merge.channel, state);
}

/* The target waits a moment in exit(), because its memory cannot be measured once it has gone. */
static void measure_before_exit(struct drain *drain)
{
    struct channel *channel = drain->merge.channel;
    merge_catch_up(&drain->merge);
    start_tick(drain, NULL, true);
    drain->has_seen_exit = true;
    channel->exit_seen = true;
    futex_wake(&channel->exit_seen, INT_MAX);
}

static uint64_t tick_interval(const struct drain *drain, bool has_events)
{
    if (drain->subject.kind != TRACE_SUMMARY)
        return has_events ? TICK_NS : IDLE_TICK_NS;
    bool is_early = drain->clock.elapsed_ns / NS_PER_SECOND < EARLY_SUMMARY_SECONDS;
    return is_early ? EARLY_SUMMARY_TICK_NS : IDLE_TICK_NS;
}

const char *drain_step(struct drain *drain)
{
    struct merge *merge = &drain->merge;
    uint64_t events_before = merge->event_count;
    bool has_events = merge_look(merge);
    stamp_clock_read(&drain->clock);
    uint64_t now = drain->clock.elapsed_ns;
    if (now - drain->tick_ns >= tick_interval(drain, has_events))
        start_tick(drain, NULL, false);
    if (has_events) {
        drain->event_ns = now;
        merge_read(merge);
    }
    drain->events_in_step = merge->event_count - events_before;
    if (merge->channel->exiting && !drain->has_seen_exit)
        measure_before_exit(drain);
    if (now - drain->flush_ns >= FLUSH_NS) {
        drain->flush_ns = now;
        fd_writer_flush(&drain->out);
    }
    /* Threads that wait for room give up when the heartbeat stops. It beats only while there is something to read:
     * otherwise no room will come, and they would wait for ever. */
    merge->channel->heartbeat += has_events;
    return find_failure(drain, merge->channel->state);
}

void drain_rest(struct drain *drain)
{
    if (drain->events_in_step >= FLOOD_EVENTS)
        return;
    bool is_idle = drain->clock.elapsed_ns - drain->event_ns > IDLE_TICK_NS;
    uint64_t rest = drain->events_in_step >= BUSY_EVENTS ? BUSY_REST_NS : is_idle ? IDLE_REST_NS : TICK_NS / 2;
    _Atomic uint32_t *asleep = &drain->merge.channel->recorder_asleep;
    *asleep = 1;
    futex_wait(asleep, 1, rest);
    *asleep = 0;
}

static void catch_up(struct drain *drain)
{
    drain_step(drain);
    merge_catch_up(&drain->merge);
    stamp_clock_read(&drain->clock);
}

void drain_mark(struct drain *drain, const char *label)
{
    catch_up(drain);
    start_tick(drain, label, true);
    fd_writer_flush(&drain->out);
}

void drain_warn(struct drain *drain, enum warning_topic topic, const char *text)
{
    trace_write_warning(&drain->out, topic, text);
}

const char *drain_stop(struct drain *drain)
{
    /* Read first, and turn the channel off afterwards. The other way round, the trace could hold one thread's event
     * and lack the earlier event of another thread that led to it. */
    struct channel *channel = drain->merge.channel;
    catch_up(drain);
    const char *failure = find_failure(drain, atomic_exchange(&channel->state, CHANNEL_OFF));
    futex_wake(&channel->chunks_freed, INT_MAX);
    start_tick(drain, NULL, true);
    return failure;
}

void drain_end(struct drain *drain, enum end_reason reason, const char *cause)
{
    trace_write_end(&drain->out, reason, cause);
    fd_writer_flush(&drain->out);
}
