#include "attach/ptrace/injection.h"
#include "attach/process/descriptor.h"

#include "attach/base/clock.h"
#include "attach/ptrace/borrow.h"
#include "attach/ptrace/leftovers.h"
#include "attach/ptrace/loader.h"
#include "track/channel/channel.h"
#include "track/channel/control.h"

#include <errno.h>
#include <stdlib.h>

/* A lock that fork needs, and that no attempt can get for this long, holds forks back just as well. */
#define FORK_GATE_PATIENCE (2 * SECOND)

/* The library announces a filter, and may then wait a second for other threads before it lets the filter be installed.
 */
#define FILTER_INSTALLATION_TIME (1500 * MILLISECOND)

struct injection {
    const struct injection_options *options;
    injection_channel_callback *on_channel;
    void *context;
    pid_array leftovers;
    uint64_t forks_blocked_since; /* When the first of a run of attempts failed to hold forks back. */
};

struct channel_callback_call {
    const struct injection *injection;
    int descriptor;
    struct error *error;
    bool accepted;
};

static void offer_channel(void *context)
{
    struct channel_callback_call *offer = context;
    const struct injection *injection = offer->injection;
    offer->accepted = injection->on_channel(injection->context, offer->descriptor, offer->error);
}

static int32_t call_control(const struct borrowed_thread *thread, uint64_t control, enum control_operation operation)
{
    return remote_call_untraced(thread->remote, control, ARGUMENTS(operation));
}

static enum job_result judge(const struct borrowed_thread *thread, int32_t result, const char *action,
                             struct error *error)
{
    if (result >= 0)
        return JOB_DONE;
    if (result == -EAGAIN)
        return JOB_AGAIN;
    if (result == -EBUSY) {
        error_set(error, "it is already being recorded");
        error_set_remedy(error, "end that recording first: heapattach --detach %d", thread->program->process->pid);
    } else if (result == -EPERM) {
        error_set(error, "it cannot %s: its sandbox forbids that, or was set up during an earlier recording", action);
        error_set_remedy(error,
                         "allow the call in its seccomp filter; or restart it, and attach once the sandbox is up");
    } else {
        loader_explain(thread->program->process, action, -result, error);
    }
    return JOB_FAILED;
}

static bool hand_over_channel(const struct injection *injection, const struct borrowed_thread *thread, int descriptor,
                              struct error *error)
{
    size_t earlier_cleanups = thread->remote->cleanup_count;
    remote_defer_syscall(thread->remote, SYS_close, (uint64_t)descriptor, 0);
    int ours = descriptor_open_memfd(thread->program->process, descriptor);
    if (ours < 0 && errno == EACCES) {
        error_set(error, "heapattach may trace it, but may not open its descriptors in /proc");
        return error_set_remedy(error, "run heapattach as its user, or with CAP_DAC_READ_SEARCH as well");
    }
    if (ours < 0)
        return error_set(error, "cannot open the memory that it shares with the recorder: %m");
    remote_clean_up(thread->remote, earlier_cleanups);
    struct channel_callback_call offer = {injection, ours, error, false};
    borrow_run_on_caller(thread->borrowing, offer_channel, &offer);
    return offer.accepted;
}

static enum job_result load_library(struct injection *injection, const struct borrowed_thread *thread,
                                    struct error *error)
{
    const struct injection_options *options = injection->options;
    uint64_t *since = &injection->forks_blocked_since;
    bool hold_forks = !*since || clock_now() - *since < FORK_GATE_PATIENCE;
    enum loader_result result =
        loader_load(thread->remote, thread->program, options->library, options->library_size, hold_forks, error);
    if (result != LOADER_CANNOT_HOLD_FORKS)
        *since = 0;
    else if (!*since)
        *since = clock_now();
    if (result == LOADER_CANNOT_HOLD_FORKS)
        *thread->obstacle = "another thread is forking, or flushing all streams";
    return result == LOADER_DONE ? JOB_DONE : result == LOADER_FAILED ? JOB_FAILED : JOB_AGAIN;
}

/* Fails for any other mapping, such as the channel's offer page alone or one of its segments. */
static bool read_from_channel(const struct process *process, const struct mapping *mapping, size_t offset, void *value,
                              size_t size)
{
    return maps_is_memfd(mapping, CHANNEL_MEMFD_NAME) && !mapping->offset && mapping->end - mapping->start > offset &&
           process_read(process, mapping->start + offset, value, size);
}

static bool is_hooked_by_another_version(const struct program *program)
{
    /* Only the last letter differs between versions. A channel that the program has overwritten has neither. */
    for (size_t i = 0; i < program->maps.mappings.count; i++) {
        uint64_t magic;
        if (read_from_channel(program->process, &program->maps.mappings.items[i], offsetof(struct channel, magic),
                              &magic, sizeof magic) &&
            magic != CHANNEL_MAGIC && magic << 8 == CHANNEL_MAGIC << 8)
            return true;
    }
    return false;
}

void injection_explain_another_version(struct error *error)
{
    error_set(error, "another version of heapattach is recording it, or has left its hooks there");
    error_set_remedy(error, "run --detach with that version");
}

static enum job_result start(void *context, const struct borrowed_thread *thread, struct error *error)
{
    struct injection *injection = context;
    uint64_t control = loader_find_control(thread->program);
    if (is_hooked_by_another_version(thread->program)) {
        injection_explain_another_version(error);
        return JOB_FAILED;
    }
    if (!control) {
        enum job_result loading = load_library(injection, thread, error);
        if (loading != JOB_DONE)
            return loading;
        control = loader_find_control(thread->program);
    }
    int32_t descriptor = call_control(thread, control, CONTROL_OPEN);
    if (descriptor < 0)
        return judge(thread, descriptor, "create memory to share with the recorder", error);

    enum job_result result = JOB_FAILED;
    if (hand_over_channel(injection, thread, descriptor, error))
        result = judge(thread, call_control(thread, control, CONTROL_START), "install the hooks", error);
    if (result == JOB_FAILED)
        call_control(thread, control, CONTROL_STOP);
    leftovers_close(thread->remote, &injection->leftovers);
    return result;
}

static enum job_result stop(void *context, const struct borrowed_thread *thread, struct error *error)
{
    const struct injection *injection = context;
    uint64_t control = loader_find_control(thread->program);
    int32_t result = control ? call_control(thread, control, CONTROL_STOP) : 0;
    if (result >= 0)
        leftovers_close(thread->remote, &injection->leftovers);
    return judge(thread, result, "remove the hooks", error);
}

bool injection_start(const struct process *process, const struct injection_options *options,
                     injection_channel_callback *on_channel, void *context, uint64_t *pause_us, struct error *error)
{
    struct injection injection = {.options = options, .on_channel = on_channel, .context = context};
    leftovers_find(process, &injection.leftovers);
    const struct borrow_job job = {start, &injection, .scratch_size = options->library_size, .starts_library = true};
    bool started = borrow_thread(process, options, &job, pause_us, error);
    free(injection.leftovers.items);
    return started;
}

static bool has_announced_filter(const struct process *process)
{
    struct maps maps;
    struct error ignored;
    maps_init(&maps, process, &ignored);
    uint32_t announced = 0;
    for (size_t i = 0; i < maps.mappings.count && !announced; i++)
        read_from_channel(process, &maps.mappings.items[i], offsetof(struct channel, has_new_filter), &announced,
                          sizeof announced);
    maps_deinit(&maps);
    return announced;
}

bool injection_stop(const struct process *process, const struct injection_options *options, struct error *error)
{
    struct injection injection = {.options = options};
    leftovers_find(process, &injection.leftovers);
    /* A filter can take effect in all threads at once, and would then kill for a call that was judged without it. */
    const struct borrow_job job = {
        stop, &injection, .not_before = has_announced_filter(process) ? clock_now() + FILTER_INSTALLATION_TIME : 0};
    bool stopped = !(injection.leftovers.count || injection_find(process).library) ||
                   borrow_thread(process, options, &job, NULL, error) || process_state(process) != PROCESS_RUNNING;
    free(injection.leftovers.items);
    return stopped;
}

struct injection_presence injection_find(const struct process *process)
{
    struct program program;
    struct error ignored;
    program_init(&program, process, &ignored);
    struct injection_presence presence = {program.heapattach, maps_find_memfd(&program.maps, CHANNEL_MEMFD_NAME),
                                          is_hooked_by_another_version(&program)};
    program_deinit(&program);
    return presence;
}
