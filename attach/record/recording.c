#include "attach/record/recording.h"

#include "attach/base/clock.h"
#include "attach/base/remark.h"
#include "attach/process/procfs.h"
#include "attach/record/channel_file.h"
#include "track/buffer.h"
#include "track/lifeline.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CHECK_INTERVAL (5 * MILLISECOND)

struct recording {
    struct recording_setup setup;
    pthread_t thread;
    _Atomic enum recording_phase phase;
    atomic_bool is_stopping, has_execed;
    _Atomic size_t unwritten_marks;

    pthread_mutex_t lock; /* Guards these three. */
    struct ending requested_ending;
    ARRAY(char *) marks;
    struct progress progress;

    struct channel *channel;
    struct lifeline lifeline;
    struct stamp_clock clock;
    uint64_t pause_us;
    uint64_t child_faults; /* At the start. */
    char *warnings;
    struct recording_outcome outcome;
    FILE *remarks;
    size_t remarks_size;
};

static void enter_phase(struct recording *recording, enum recording_phase phase)
{
    recording->phase = phase;
    eventfd_write(recording->setup.changes, 1);
}

static void drop_channel(struct recording *recording)
{
    if (recording->channel) {
        lifeline_release(&recording->lifeline);
        channel_file_unmap(recording->channel);
    }
    recording->channel = NULL;
}

static bool take_channel(void *context, int descriptor, struct error *error)
{
    struct recording *recording = context;
    const struct recording_setup *setup = &recording->setup;
    drop_channel(recording);
    struct channel *channel = recording->channel = channel_file_map(descriptor, error);
    if (channel && setup->options->settings.children && setup->offered_channel < 0) {
        doorkeeper_destroy(recording->outcome.doorkeeper);
        recording->outcome.doorkeeper = doorkeeper_create(descriptor, setup->visitors, setup->family);
    }
    close(descriptor);
    if (!channel)
        return false;
    stamp_clock_init(&recording->clock);
    channel->settings = setup->options->settings;
    channel->settings.use_cpu_counter = recording->clock.uses_cpu_counter;
    lifeline_hold(&recording->lifeline, &channel->lifeline);
    if (!atomic_compare_exchange_strong(&channel->state, &(uint32_t){CHANNEL_OPENED}, CHANNEL_ON))
        return error_set(error, "it did not wait for the recorder");
    futex_wake(&channel->state, 1);
    return true;
}

static bool connect_to_process(struct recording *recording, struct error *error)
{
    const struct recording_setup *setup = &recording->setup;
    if (setup->offered_channel >= 0)
        return take_channel(recording, setup->offered_channel, error);
    struct injection_options options = setup->options->injection;
    options.cancel = &recording->is_stopping;
    return injection_start(&setup->process, &options, take_channel, recording, &recording->pause_us, error);
}

static size_t count_descendants(const struct process *process)
{
    pid_array descendants = {0};
    process_list_descendants(process, &descendants);
    size_t count = 0;
    for (size_t i = 0; i < descendants.count; i++)
        count += descendants.items[i] != getpid() && descendants.items[i] != getppid();
    free(descendants.items);
    return count;
}

static uint64_t read_child_faults(const struct process *process)
{
    struct task_stat stat;
    return procfs_read_stat(process->directory, "stat", &stat) ? stat.child_faults : 0;
}

static bool has_had_children(const struct recording *recording)
{
    const struct process *process = &recording->setup.process;
    return recording->channel->has_forked || read_child_faults(process) > recording->child_faults ||
           count_descendants(process);
}

/* Returns whether it did. */
static bool warn_of_children(struct recording *recording, struct tracing *tracing)
{
    if (recording->setup.options->settings.children || !has_had_children(recording))
        return false;
    tracing_warn(tracing, "children", "child processes are not recorded without --children");
    return true;
}

static void notice_written_mark(void *context, const char *definitions, size_t size)
{
    (void)definitions, (void)size;
    struct recording *recording = context;
    recording->unwritten_marks--;
    eventfd_write(recording->setup.changes, 1);
}

/* Returns the ending that was asked for, if any. */
static struct ending serve_requests(struct recording *recording, struct tracing *tracing)
{
    pthread_mutex_lock(&recording->lock);
    __typeof__(recording->marks) marks = recording->marks;
    recording->marks = (__typeof__(marks)){0};
    recording->progress = tracing_progress(tracing);
    struct ending ending = recording->requested_ending;
    pthread_mutex_unlock(&recording->lock);
    for (size_t i = 0; i < marks.count; i++) {
        tracing_mark(tracing, marks.items[i], notice_written_mark, recording);
        free(marks.items[i]);
    }
    free(marks.items);
    return ending;
}

static struct ending observe_ending(struct recording *recording, struct ending otherwise)
{
    enum process_state state = process_state(&recording->setup.process);
    if (state == PROCESS_EXITED && recording->has_execed)
        state = PROCESS_EXECED;
    recording->outcome.has_execed = state == PROCESS_EXECED;
    if (state == PROCESS_RUNNING)
        return otherwise;
    return (struct ending){state == PROCESS_EXECED ? "exec" : recording->channel->exiting ? "exited" : "died", NULL};
}

static struct ending trace_until_end(struct recording *recording, struct tracing *tracing)
{
    struct ending ending = {0};
    for (uint64_t next_check = 0; !ending.reason;) {
        ending = tracing_step(tracing);
        if (!ending.reason && (clock_now() >= next_check || recording->is_stopping)) {
            next_check = clock_now() + CHECK_INTERVAL;
            ending = observe_ending(recording, serve_requests(recording, tracing));
        }
    }
    return tracing_stop(tracing, ending);
}

static void restore_process(struct recording *recording)
{
    const struct recording_setup *setup = &recording->setup;
    struct error error;
    recording->outcome.is_restored =
        recording->outcome.has_execed || injection_stop(&setup->process, &setup->options->injection, &error);
    if (recording->outcome.is_restored)
        return;
    process_add_context(&setup->process, "cannot remove the hooks from", &error);
    remark_error(recording->remarks, &error);
    remark(recording->remarks, "they no longer record, and --detach will try again");
}

static void explain_ending(const struct recording *recording, struct ending ending)
{
    const struct process *process = &recording->setup.process;
    if (recording->outcome.has_execed && !recording->setup.options->settings.children)
        remark(recording->remarks, "%d (%s) ran another program, which ends its trace; --children goes on after exec",
               process->pid, process->name);
    else if (strcmp(ending.reason, "died") == 0)
        remark(recording->remarks, "%d (%s) was killed, or ended without calling exit()", process->pid, process->name);
}

static void record(struct recording *recording, const char *blind_spots)
{
    struct recording_setup *setup = &recording->setup;
    struct tracing *tracing = tracing_begin(&(struct tracing_setup){
        setup->options, &setup->process, &setup->file, setup->verdict, recording->channel, setup->symbols,
        recording->clock, setup->queue_size, !setup->is_from_start, recording->remarks});
    if (blind_spots)
        tracing_warn(tracing, "allocator", blind_spots);
    bool has_warned_of_children = warn_of_children(recording, tracing);
    fflush(recording->remarks);
    recording->warnings = xstrdup(recording->outcome.remarks);
    enter_phase(recording, RECORDING_LIVE);

    struct ending ending = trace_until_end(recording, tracing);
    enter_phase(recording, RECORDING_FINISHING);
    if (!has_warned_of_children)
        warn_of_children(recording, tracing);
    restore_process(recording);
    explain_ending(recording, ending);
    recording->outcome.is_whole = tracing_finish(tracing, ending);
}

static void *run(void *context)
{
    struct recording *recording = context;
    struct error error;
    recording->child_faults = read_child_faults(&recording->setup.process);
    char *blind_spots = process_find_blind_spots(&recording->setup.process);
    bool is_connected = connect_to_process(recording, &error);
    if (is_connected) {
        record(recording, blind_spots);
    } else {
        process_add_context(&recording->setup.process, "cannot attach to", &error);
        remark_error(recording->remarks, &error);
    }
    free(blind_spots);
    drop_channel(recording);
    trace_file_close(&recording->setup.file);
    enter_phase(recording, is_connected ? RECORDING_ENDED : RECORDING_FAILED);
    return NULL;
}

struct recording *recording_start(const struct recording_setup *setup)
{
    struct recording *recording = xcalloc(1, sizeof *recording);
    recording->setup = *setup;
    pthread_mutex_init(&recording->lock, NULL);
    recording->remarks = xchecked(open_memstream(&recording->outcome.remarks, &recording->remarks_size));
    if (pthread_create(&recording->thread, NULL, run, recording) != 0)
        out_of_memory();
    return recording;
}

enum recording_phase recording_phase(const struct recording *recording)
{
    return recording->phase;
}

const struct process *recording_process(const struct recording *recording)
{
    return &recording->setup.process;
}

const char *recording_warnings(const struct recording *recording)
{
    return recording->warnings;
}

struct progress recording_progress(struct recording *recording)
{
    pthread_mutex_lock(&recording->lock);
    struct progress progress = recording->progress;
    pthread_mutex_unlock(&recording->lock);
    progress.pause_us = recording->phase == RECORDING_STARTING ? 0 : recording->pause_us;
    return progress;
}

void recording_stop(struct recording *recording, struct ending ending)
{
    pthread_mutex_lock(&recording->lock);
    if (!recording->requested_ending.reason)
        recording->requested_ending = ending;
    pthread_mutex_unlock(&recording->lock);
    recording->is_stopping = true;
}

void recording_notice_exec(struct recording *recording)
{
    recording->has_execed = true;
}

void recording_mark(struct recording *recording, const char *label)
{
    recording->unwritten_marks++;
    pthread_mutex_lock(&recording->lock);
    ARRAY_PUSH(&recording->marks, xstrdup(label));
    pthread_mutex_unlock(&recording->lock);
}

bool recording_has_unwritten_marks(const struct recording *recording)
{
    return recording->unwritten_marks;
}

struct recording_outcome recording_destroy(struct recording *recording)
{
    pthread_join(recording->thread, NULL);
    fclose(recording->remarks);
    struct recording_outcome outcome = recording->outcome;
    for (size_t i = 0; i < recording->marks.count; i++)
        free(recording->marks.items[i]);
    free(recording->marks.items);
    free(recording->warnings);
    process_close(&recording->setup.process);
    free(recording);
    return outcome;
}
