#include "attach/record/family.h"

#include "attach/base/clock.h"
#include "attach/base/remark.h"
#include "attach/process/procfs.h"
#include "attach/record/channel_file.h"
#include "attach/record/control.h"

#include <stdlib.h>
#include <unistd.h>

#define SEARCH_INTERVAL (100 * MILLISECOND)

/* Reports on more traces than this would bury each other. */
enum { MAX_TRACES_REPORTED = 8 };

enum sighting { SIGHTED_NEVER, SIGHTED_ONCE, SIGHTED_AND_TRIED, SIGHTED_BEFORE_EXEC };

static uint64_t *sighting_of(struct family *family, pid_t pid)
{
    bool added;
    return &((struct table_entry *)xchecked(table_insert(&family->seen, (uint64_t)pid, &added)))->value;
}

static bool process_is_fork(const struct process *process)
{
    struct task_stat stat;
    return procfs_read_stat(process->directory, "stat", &stat) && (stat.flags & TASK_FORKED_WITHOUT_EXEC);
}

static struct family *family_create(const struct recording_setup *shared, pid_t pid)
{
    struct family *family = xcalloc(1, sizeof *family);
    family->shared = *shared;
    family->pid = pid;
    family->listener = -1;
    reply_init(&family->greeting);
    reply_init(&family->farewell);
    return family;
}

static struct family *fail_to_start(struct family *family, const struct error *error)
{
    remark_error(family->greeting.remarks, error);
    reply_worsen(&family->greeting, RESULT_FAILED);
    family->has_failed = true;
    return family;
}

static bool open_file(struct family *family, pid_t pid, const char *program, bool is_named, struct trace_file *file,
                      struct error *error)
{
    const struct recording_options *options = family->shared.options;
    bool is_repeat = *sighting_of(family, pid) >= SIGHTED_AND_TRIED;
    enum when_taken when_taken = options->force ? TAKEN_REPLACE : is_named ? TAKEN_FAIL : TAKEN_NUMBER;
    char *name = trace_file_name(options->output, program, pid, options->kind == TRACE_RAW, !is_named);
    bool is_open = trace_file_open(file, name, !options->output || is_repeat ? TAKEN_NUMBER : when_taken, error);
    free(name);
    return is_open;
}

/* Takes the process and the channel, also on failure. */
static bool add_member(struct family *family, struct process *process, int channel, struct error *error)
{
    struct recording_setup setup = family->shared;
    setup.process = *process;
    setup.offered_channel = channel;
    setup.family = family->pid;
    bool is_named = process->pid == family->pid && *sighting_of(family, process->pid) < SIGHTED_AND_TRIED;
    /* A forked child has its parent's blocks, and its parent's library. */
    setup.is_from_start = channel >= 0 && !process_is_fork(process);
    bool has_file = is_named && family->is_being_run;
    if (has_file) {
        setup.file = family->awaited_file;
        family->awaited_file = (struct trace_file){0};
    } else {
        has_file = open_file(family, process->pid, process->name, is_named, &setup.file, error);
    }
    *sighting_of(family, process->pid) = SIGHTED_AND_TRIED;
    if (!has_file) {
        process_close(process);
        close(channel);
        return false;
    }
    if (is_named)
        family->start_time = process->start_time;
    char *path = xstrdup(setup.file.path);
    ARRAY_PUSH(&family->members, (struct member){process->pid, path, recording_start(&setup), -1, is_named, false});
    return true;
}

struct family *family_attach(const struct recording_setup *shared, pid_t pid)
{
    struct process process;
    struct error error;
    if (!process_open(&process, pid, &error)) {
        process_add_context(&process, "cannot attach to", &error);
        return fail_to_start(family_create(shared, pid), &error);
    }
    struct family *family = family_create(shared, process.pid);
    return add_member(family, &process, -1, &error) ? family : fail_to_start(family, &error);
}

struct family *family_await(const struct recording_setup *shared, pid_t pid, const char *program, int lobby_file)
{
    struct family *family = family_create(shared, pid);
    struct error error;
    family->is_being_run = true;
    if (!open_file(family, pid, program, true, &family->awaited_file, &error))
        return fail_to_start(family, &error);
    family->doorkeeper = doorkeeper_create(lobby_file, shared->visitors, pid);
    return family;
}

void family_destroy(struct family *family)
{
    doorkeeper_destroy(family->doorkeeper);
    trace_file_close(&family->awaited_file);
    close(family->listener);
    table_deinit(&family->seen);
    free(family->members.items);
    reply_deinit(&family->greeting);
    reply_deinit(&family->farewell);
    free(family);
}

static bool admit_as(struct family *family, pid_t pid, int descriptor)
{
    struct process process;
    struct error error;
    if (pid <= 0 || !process_open(&process, pid, &error))
        return false;
    /* The claim is believed only of a process that really has a channel on offer. */
    int channel = process_open_descriptor(&process, descriptor);
    bool is_wanted = !family->is_stopping &&
                     (family->shared.options->settings.children || (pid == family->pid && family->awaited_file.path));
    if (channel < 0 || !channel_file_answer(channel, is_wanted) || !is_wanted) {
        close(channel);
        process_close(&process);
        return channel >= 0;
    }
    if (!add_member(family, &process, channel, &error)) {
        remark_error(family->farewell.remarks, &error);
        reply_worsen(&family->farewell, RESULT_INCOMPLETE);
    }
    return true;
}

void family_admit(struct family *family, struct visitor visitor)
{
    bool is_admitted = admit_as(family, visitor.own_pid, visitor.descriptor);
    for (size_t i = 0; !is_admitted && i < family->members.count; i++) {
        const struct process *relative = recording_process(family->members.items[i].recording);
        is_admitted = admit_as(family, process_translate_pid(relative, visitor.own_pid), visitor.descriptor);
    }
}

static bool has_member(const struct family *family, pid_t pid)
{
    for (size_t i = 0; i < family->members.count; i++)
        if (family->members.items[i].pid == pid)
            return true;
    return false;
}

/* Attaches to a process that will not come to the lobby: it is older than the recording, or has run a new program. */
static void consider(struct family *family, pid_t pid)
{
    uint64_t *sighting = sighting_of(family, pid);
    if (*sighting == SIGHTED_AND_TRIED || pid == getpid() || has_member(family, pid))
        return;
    /* A program that we preload gets time to come by itself. */
    if (family->is_being_run && *sighting != SIGHTED_ONCE) {
        *sighting = *sighting == SIGHTED_NEVER ? SIGHTED_ONCE : SIGHTED_AND_TRIED;
        return;
    }
    struct process process;
    struct error error;
    if (!process_open(&process, pid, &error))
        return;
    /* A child that has its parent's channel comes with its first allocation. */
    if (family->has_started && injection_find(&process).channel && process_is_fork(&process))
        process_close(&process);
    else if (!add_member(family, &process, -1, &error))
        remark_error(family->farewell.remarks, &error);
}

static void search_descendants(struct family *family)
{
    pid_array descendants = {0};
    for (size_t i = 0; i < family->members.count; i++) {
        const struct member *member = &family->members.items[i];
        size_t known = 0;
        while (known < descendants.count && descendants.items[known] != member->pid)
            known++;
        if (known == descendants.count)
            process_list_descendants(recording_process(member->recording), &descendants);
    }
    for (size_t i = 0; i < descendants.count; i++)
        consider(family, descendants.items[i]);
    free(descendants.items);
    family->next_search = clock_now() + SEARCH_INTERVAL;
}

static void greet(struct family *family, struct member *member)
{
    member->has_been_live = true;
    if (member->is_named)
        family->listener = control_listen(member->pid);
    else if (member->pid != family->pid)
        member->listener = control_listen(member->pid);
    if (!family->has_started) {
        if (strcmp(member->path, "-") != 0)
            fprintf(family->greeting.output, "%s\n", member->path);
        fputs(recording_warnings(member->recording), family->greeting.remarks);
    }
    if (strcmp(member->path, "-") != 0)
        fprintf(family->farewell.output, "%s\n", member->path);
    if (member->is_named && family->shared.options->settings.children && !family->is_stopping)
        family->next_search = 1;
}

static void see_off(struct family *family, struct member member)
{
    bool has_failed = recording_phase(member.recording) == RECORDING_FAILED;
    bool is_gone = process_state(recording_process(member.recording)) != PROCESS_RUNNING;
    struct recording_outcome outcome = recording_destroy(member.recording);
    if (has_failed && member.is_named) {
        fputs(outcome.remarks, family->greeting.remarks);
        reply_worsen(&family->greeting, RESULT_FAILED);
        family->has_failed = true;
    } else if (has_failed && !is_gone && !family->is_stopping) {
        fputs(outcome.remarks, family->has_started ? family->farewell.remarks : family->greeting.remarks);
    } else if (!has_failed) {
        enum result result = !outcome.is_restored ? RESULT_FAILED : outcome.is_whole ? RESULT_DONE : RESULT_INCOMPLETE;
        if (++family->trace_count <= MAX_TRACES_REPORTED || result != RESULT_DONE || member.is_named) {
            remark(family->farewell.remarks, "recorded %d to %s", member.pid, member.path);
            fputs(outcome.remarks, family->farewell.remarks);
        }
        reply_worsen(&family->farewell, result);
    }
    if (member.is_named && !family->doorkeeper)
        family->doorkeeper = outcome.doorkeeper;
    else
        doorkeeper_destroy(outcome.doorkeeper);
    close(member.listener);
    free(member.path);
    free(outcome.remarks);

    if (has_member(family, member.pid))
        return;
    if (outcome.has_execed && family->next_search && !family->is_stopping) {
        *sighting_of(family, member.pid) = SIGHTED_BEFORE_EXEC;
        consider(family, member.pid);
    }
}

void family_tend(struct family *family)
{
    for (size_t i = 0; i < family->members.count; i++) {
        struct member *member = &family->members.items[i];
        enum recording_phase phase = recording_phase(member->recording);
        if (!member->has_been_live && (phase == RECORDING_LIVE || phase == RECORDING_ENDED))
            greet(family, member);
        if (phase == RECORDING_FAILED || phase == RECORDING_ENDED) {
            struct member leaving = *member;
            memmove(member, member + 1, (--family->members.count - i--) * sizeof *member);
            see_off(family, leaving);
        }
    }
    if (family->next_search && clock_now() >= family->next_search && !family->is_stopping)
        search_descendants(family);
}

bool family_is_starting(const struct family *family)
{
    for (size_t i = 0; i < family->members.count; i++)
        if (!family->members.items[i].has_been_live)
            return true;
    return family->awaited_file.path && !family->is_stopping;
}

bool family_is_over(const struct family *family)
{
    return !family->members.count && (!family->is_being_run || family->is_stopping || family->has_failed ||
                                      (family->has_started && !family->shared.options->settings.children));
}

bool family_selects(const struct family *family, pid_t pid, const struct member *member)
{
    return pid == family->pid || pid == member->pid;
}

void family_stop(struct family *family, pid_t pid, struct ending ending)
{
    family->is_stopping |= pid == family->pid;
    for (size_t i = 0; i < family->members.count; i++)
        if (family_selects(family, pid, &family->members.items[i]))
            recording_stop(family->members.items[i].recording, ending);
}
