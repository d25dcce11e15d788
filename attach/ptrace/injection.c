#include "attach/ptrace/injection.h"
#include "attach/process/descriptor.h"

#include "attach/base/clock.h"
#include "attach/entries/patches.h"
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
    struct injection_callbacks callbacks;
    uint64_t modules_hash;
    pid_array leftovers;
    bool has_loaded_library;
    struct injection_outcome *outcome;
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
    offer->accepted = injection->callbacks.take_channel(injection->callbacks.context, offer->descriptor, offer->error);
}

static int32_t call_control(const struct borrowed_thread *thread, uint64_t control, enum control_operation operation)
{
    return remote_call_untraced(thread->remote, control,
                                ARGUMENTS(operation, filters_allow_writable_code(thread->remote->filters)));
}

/* ptrace writes whole words, and the other bytes of this one keep their values. */
static bool write_code_byte(const void *tracee, uint64_t address, const uint8_t *byte, size_t size)
{
    uint8_t word[sizeof(long)];
    uint64_t start = address - address % sizeof word;
    if (size != 1 || !process_read(((const struct tracee *)tracee)->process, start, word, sizeof word))
        return false;
    word[address - start] = *byte;
    return tracee_write_code(tracee, start, word, sizeof word);
}

static struct patch_writer patch_writer_for(const struct borrowed_thread *thread, uint64_t list)
{
    return (struct patch_writer){thread->program->process, list, false, write_code_byte, thread->remote->tracee};
}

static int32_t install_hooks(const struct injection *injection, const struct borrowed_thread *thread, uint64_t control)
{
    struct patch_writer writer = patch_writer_for(thread, injection->outcome->patch_list);
    /* Those of a recorder that was killed. */
    patches_undo(&writer);
    int32_t result = call_control(thread, control, CONTROL_PREPARE_ENTRIES);
    if (result < 0)
        return result;
    patches_apply(&writer);
    return call_control(thread, control, CONTROL_START);
}

static int32_t remove_hooks(const struct borrowed_thread *thread, uint64_t control)
{
    int32_t result = call_control(thread, control, CONTROL_STOP);
    struct patch_writer writer = patch_writer_for(thread, loader_find_export(thread->program, PATCHES_SYMBOL));
    if (result >= 0)
        patches_undo(&writer);
    return result;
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

static bool plan(void *context, struct error *error)
{
    struct injection *injection = context;
    return injection->callbacks.plan(injection->callbacks.context, &injection->modules_hash, error);
}

static enum job_result start(void *context, const struct borrowed_thread *thread, struct error *error)
{
    struct injection *injection = context;
    uint64_t control = loader_find_export(thread->program, CONTROL_SYMBOL);
    if (is_hooked_by_another_version(thread->program)) {
        injection_explain_another_version(error);
        return JOB_FAILED;
    }
    uint64_t modules_hash = injection->modules_hash;
    if (modules_hash && !injection->has_loaded_library && program_hash_loaded(thread->program, true) != modules_hash) {
        injection->outcome->has_other_modules = true;
        error_set(error, "its modules have changed");
        return JOB_FAILED;
    }
    if (!control) {
        enum job_result loading = load_library(injection, thread, error);
        if (loading != JOB_DONE)
            return loading;
        injection->has_loaded_library = true;
        control = loader_find_export(thread->program, CONTROL_SYMBOL);
    }
    int32_t descriptor = call_control(thread, control, CONTROL_OPEN);
    if (descriptor < 0)
        return judge(thread, descriptor, "create memory to share with the recorder", error);

    injection->outcome->patch_list = loader_find_export(thread->program, PATCHES_SYMBOL);
    enum job_result result = JOB_FAILED;
    if (hand_over_channel(injection, thread, descriptor, error))
        result = judge(thread, install_hooks(injection, thread, control), "install the hooks", error);
    if (result == JOB_FAILED)
        remove_hooks(thread, control);
    leftovers_close(thread->remote, &injection->leftovers);
    return result;
}

static enum job_result stop(void *context, const struct borrowed_thread *thread, struct error *error)
{
    const struct injection *injection = context;
    uint64_t control = loader_find_export(thread->program, CONTROL_SYMBOL);
    int32_t result = control ? remove_hooks(thread, control) : 0;
    if (result >= 0)
        leftovers_close(thread->remote, &injection->leftovers);
    return judge(thread, result, "remove the hooks", error);
}

bool injection_start(const struct process *process, const struct injection_options *options,
                     struct injection_callbacks callbacks, struct injection_outcome *outcome, struct error *error)
{
    struct injection injection = {.options = options, .callbacks = callbacks, .outcome = outcome};
    leftovers_find(process, &injection.leftovers);
    const struct borrow_job job = {start, &injection, .scratch_size = options->library_size, .starts_library = true,
                                   .prepare = plan};
    bool started = borrow_thread(process, options, &job, &outcome->pause_us, error);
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
    /* With a channel, they are those of a recording that has begun since. */
    struct injection_presence left = stopped ? injection_find(process) : (struct injection_presence){0};
    if (!left.patches || left.channel)
        return stopped;
    return error_set(error,
                     "it may no longer make its code writable, so some functions keep a jump that passes calls on");
}

struct injection_presence injection_find(const struct process *process)
{
    struct program program;
    struct error ignored;
    program_init(&program, process, &ignored);
    struct injection_presence presence = {program.heapattach, maps_find_memfd(&program.maps, CHANNEL_MEMFD_NAME),
                                          patches_are_in_place(process, patches_find_list(&program)),
                                          is_hooked_by_another_version(&program)};
    program_deinit(&program);
    return presence;
}
