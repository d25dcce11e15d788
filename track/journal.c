#include "track/journal.h"

#include "track/stream.h"

#include <limits.h>
#include <sys/sysinfo.h>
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
    static const char *const kinds[] = {[TRACE_PROFILE] = "profile", [TRACE_SUMMARY] = "summary", [TRACE_RAW] = "raw"};
    struct sysinfo machine = {0};
    SYSCALL(SYS_sysinfo, &machine);
    fd_writer_line(out, "v 10400 3");
    fd_writer_line(out, "#H 1 %s", kinds[subject->kind]);
    fd_writer_line(out, "#P %x %x %t", subject->pid, start_unix_ms, subject->name);
    fd_writer_line(out, "X %t", subject->command_line);
    fd_writer_line(out, "I %x %x", (uint64_t)PAGE_BYTES, (uint64_t)machine.totalram * machine.mem_unit / PAGE_BYTES);
    if (subject->attached)
        fd_writer_line(out, "A");
    if (subject->sample_interval)
        fd_writer_line(out, "#S %x", subject->sample_interval);
}

void journal_begin(struct journal *journal, const struct journal_subject *subject)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    journal->subject = *subject;
    journal->start_unix_ms = (uint64_t)(now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS);
    journal_write_header(&journal->out, subject, journal->start_unix_ms);
}

static void write_resident_size(struct journal *journal)
{
    uint64_t pages = journal->subject.resident_size(journal->subject.context) / PAGE_BYTES;
    if (pages && pages != journal->resident_pages)
        fd_writer_line(&journal->out, "R %x", pages);
    journal->resident_pages = pages;
}

/* The label may be NULL. */
static void start_tick(void *context, const char *label)
{
    struct journal *journal = context;
    journal->merge.sink->end_tick(journal->merge.sink);
    uint64_t lost = journal->merge.channel->lost;
    if (lost >> 56)
        journal->merge.failure = MERGE_CORRUPT;
    if (lost > journal->lost && !journal->merge.failure) {
        fd_writer_line(&journal->out, "#L %x", lost - journal->lost);
        journal->lost = lost;
    }
    journal->tick_ns = journal->clock.elapsed_ns;
    fd_writer_line(&journal->out, "c %x", journal->tick_ns / NS_PER_MS);
    if (label)
        fd_writer_line(&journal->out, "#K %t", label);
    write_resident_size(journal);
}

static void locate_module(void *context, struct module *module)
{
    const struct journal_subject *subject = &((struct journal *)context)->subject;
    subject->locate_module(subject->context, module);
}

bool journal_connect(struct journal *journal, struct channel *channel, struct sink *sink)
{
    write_resident_size(journal);
    return merge_init(&journal->merge, channel, sink, (struct merge_listener){locate_module, start_tick, journal});
}

void journal_deinit(struct journal *journal)
{
    merge_deinit(&journal->merge);
}

static const char *find_failure(const struct journal *journal, uint32_t state)
{
    if (journal->merge.failure)
        return journal->merge.failure;
    if (state == CHANNEL_ABANDONED)
        return "the recorder made no progress for a second, so the target went on without it";
    return state == CHANNEL_ON ? NULL : MERGE_CORRUPT;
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
        start_tick(journal, NULL);
    if (has_events) {
        journal->event_ns = now;
        merge_read(merge);
    }
    journal->events_in_step = merge->event_count - events_before;
    if (now - journal->flush_ns >= FLUSH_NS) {
        journal->flush_ns = now;
        fd_writer_flush(&journal->out);
    }
    /* A thread that waits for room while there is nothing to read would wait for ever. */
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
    start_tick(journal, label);
    fd_writer_flush(&journal->out);
}

void journal_warn(struct journal *journal, const char *topic, const char *text)
{
    fd_writer_line(&journal->out, "#W %s %t", topic, text);
}

const char *journal_stop(struct journal *journal)
{
    /* Threads go on publishing until this has caught up, so no event is kept whose cause was turned away. */
    struct channel *channel = journal->merge.channel;
    catch_up(journal);
    const char *failure = find_failure(journal, atomic_exchange(&channel->state, CHANNEL_OFF));
    futex_wake(&channel->chunks_freed, INT_MAX);
    start_tick(journal, NULL);
    return failure;
}

void journal_end(struct journal *journal, const char *reason, const char *cause)
{
    fd_writer_line(&journal->out, cause ? "#E %s %t" : "#E %s", reason, cause);
    fd_writer_flush(&journal->out);
}

const char *channel_warning(const struct channel *channel)
{
    uint32_t warnings = channel->magic == CHANNEL_MAGIC ? channel->warnings : 0;
    if (warnings & WARNING_TOO_MANY_DEFINITIONS)
        return "the process has more allocators than can be hooked";
    return warnings & WARNING_UNHOOKED_SLOT ? "some calls to the allocator could not be hooked" : NULL;
}
