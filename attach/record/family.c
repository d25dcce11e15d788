#include "attach/record/family.h"

#include "attach/base/clock.h"
#include "attach/base/remark.h"
#include "attach/base/units.h"
#include "attach/process/procfs.h"
#include "attach/record/channel_file.h"
#include "attach/record/control.h"
#include "attach/record/descendants.h"

#include <stdlib.h>
#include <unistd.h>

/* Words on more traces or problems than this would bury each other. */
enum { MAX_REPORTED = 8 };

static struct family *family_create(const struct recording_setup *shared, pid_t pid)
{
    struct family *family = xcalloc(1, sizeof *family);
    family->shared = *shared;
    family->pid = pid;
    family->listener = family->named_process.directory = family->named_process.memory = -1;
    reply_init(&family->greeting);
    reply_init(&family->farewell);
    return family;
}

static struct family *fail_to_start(struct family *family, const struct error *error)
{
    remark_error(family->greeting.remarks, error);
    family->has_failed = true;
    return family;
}

/* Returns whether the pid has had a trace before, by exec or by reuse. */
static bool note_traced(struct family *family, pid_t pid)
{
    bool added;
    struct table_entry *pids = xchecked(table_insert(&family->traced_pids, (uint64_t)pid / 64 + 1, &added));
    uint64_t bit = UINT64_C(1) << pid % 64, before = pids->value;
    pids->value |= bit;
    return before & bit;
}

static bool open_file(struct family *family, pid_t pid, const char *program, struct trace_file *file,
                      struct error *error)
{
    const struct recording_options *options = family->shared.options;
    bool is_named = file == &family->named_file, is_repeat = note_traced(family, pid);
    enum when_taken when_taken = options->force ? TAKEN_REPLACE : is_named ? TAKEN_FAIL : TAKEN_NUMBER;
    char *name = trace_file_name(options->output, program, pid, options->kind == TRACE_RAW, !is_named);
    bool is_open = trace_file_open(file, name, !options->output || is_repeat ? TAKEN_NUMBER : when_taken, error);
    free(name);
    return is_open;
}

struct family *family_prepare(const struct recording_setup *shared, pid_t pid)
{
    struct family *family = family_create(shared, pid);
    struct process *process = &family->named_process;
    struct error error;
    if (!process_open(process, pid, &error)) {
        process_add_context(process, "cannot attach to", &error);
        return fail_to_start(family, &error);
    }
    family->pid = process->pid;
    return open_file(family, process->pid, process->name, &family->named_file, &error) ? family
                                                                                       : fail_to_start(family, &error);
}

void family_attach(struct family *family)
{
    family_add(family, &family->named_process, -1);
    family->named_process.directory = family->named_process.memory = -1;
}

struct family *family_await(const struct recording_setup *shared, pid_t pid, const char *program, int lobby_file)
{
    struct family *family = family_create(shared, pid);
    struct error error;
    family->is_being_run = true;
    if (!open_file(family, pid, program, &family->named_file, &error))
        return fail_to_start(family, &error);
    ARRAY_PUSH(&family->doorkeepers, doorkeeper_create(lobby_file, shared->visitors, pid));
    return family;
}

void family_destroy(struct family *family)
{
    for (size_t i = 0; i < family->doorkeepers.count; i++)
        doorkeeper_destroy(family->doorkeepers.items[i]);
    free(family->doorkeepers.items);
    process_close(&family->named_process);
    trace_file_close(&family->named_file);
    close(family->listener);
    table_deinit(&family->traced_pids);
    table_deinit(&family->sightings);
    free(family->members.items);
    reply_deinit(&family->greeting);
    reply_deinit(&family->farewell);
    free(family);
}

static void note_problem(struct family *family, const char *remarks)
{
    if (++family->problem_count <= MAX_REPORTED)
        fputs(remarks, family->has_started ? family->farewell.remarks : family->greeting.remarks);
}

void family_note_miss(struct family *family, const struct error *error)
{
    struct reply words;
    reply_init(&words);
    remark_error(words.remarks, error);
    reply_flush(&words);
    note_problem(family, words.remarks_text);
    reply_deinit(&words);
    family->missed_count++;
}

static bool process_is_fork(const struct process *process)
{
    struct task_stat stat;
    return procfs_read_stat(process->directory, "stat", &stat) && (stat.flags & TASK_FORKED_WITHOUT_EXEC);
}

void family_add(struct family *family, struct process *process, int channel)
{
    struct recording_setup setup = family->shared;
    struct error error;
    setup.process = *process;
    setup.offered_channel = channel;
    setup.family = family->pid;
    /* A forked child has its parent's blocks, and its parent's library. */
    setup.is_from_start = channel >= 0 && !process_is_fork(process);
    bool is_named = process->pid == family->pid && family->named_file.path;
    if (is_named) {
        setup.file = family->named_file;
        family->named_file = (struct trace_file){0};
        family->start_time = process->start_time;
    } else if (!open_file(family, process->pid, process->name, &setup.file, &error)) {
        family_note_miss(family, &error);
        reply_worsen(&family->farewell, RESULT_INCOMPLETE);
        if (channel >= 0)
            channel_file_answer(channel, false);
        close(channel);
        process_close(process);
        return;
    }
    for (size_t i = 0; i < family->members.count; i++) {
        struct member *earlier = &family->members.items[i];
        if (earlier->pid == process->pid && recording_process(earlier->recording)->start_time == process->start_time) {
            earlier->has_successor = true;
            recording_notice_exec(earlier->recording);
        }
    }
    struct member member = {
        .pid = process->pid, .path = xstrdup(setup.file.path), .listener = -1, .is_named = is_named};
    member.recording = recording_start(&setup);
    ARRAY_PUSH(&family->members, member);
}

bool family_has(const struct family *family, pid_t pid)
{
    for (size_t i = 0; i < family->members.count; i++)
        if (family->members.items[i].pid == pid)
            return true;
    return false;
}

static void greet(struct family *family, struct member *member)
{
    member->has_been_live = family->has_been_live = true;
    if (member->is_named)
        family->listener = control_listen(member->pid);
    else if (member->pid != family->pid)
        member->listener = control_listen(member->pid);
    const char *path = strcmp(member->path, "-") == 0 ? NULL : member->path;
    if (path)
        fprintf(family->farewell.output, "%s\n", path);
    if (path && !family->has_started)
        fprintf(family->greeting.output, "%s\n", path);
    if (!family->has_started)
        fputs(recording_warnings(member->recording), family->greeting.remarks);
    if (family->shared.options->settings.children && !family->next_search)
        family->next_search = 1;
}

static void report_trace(struct family *family, const struct member *member, const struct process *process,
                         const struct recording_outcome *outcome)
{
    enum result result = !outcome->is_restored ? RESULT_FAILED : outcome->is_whole ? RESULT_DONE : RESULT_INCOMPLETE;
    reply_worsen(&family->farewell, result);
    if (++family->trace_count > MAX_REPORTED && !member->is_named &&
        (result == RESULT_DONE || ++family->problem_count > MAX_REPORTED))
        return;
    remark(family->farewell.remarks, "recorded %d (%s) to %s", member->pid, process->name,
           strcmp(member->path, "-") == 0 ? "standard output" : member->path);
    fputs(outcome->remarks, family->farewell.remarks);
}

static void see_off(struct family *family, struct member member)
{
    bool has_failed = recording_phase(member.recording) == RECORDING_FAILED;
    const struct process process = *recording_process(member.recording);
    enum process_state state = process_state(&process);
    struct recording_outcome outcome = recording_destroy(member.recording);
    bool goes_on = !member.has_successor && !family->is_stopping && family->next_search;
    if (!has_failed) {
        report_trace(family, &member, &process, &outcome);
    } else if (member.is_named) {
        family->has_failed = true;
        if (*family->shared.verdict != VERDICT_CALLED_OFF)
            fputs(outcome.remarks, family->greeting.remarks);
    } else if (goes_on && state != PROCESS_EXECED) {
        family->missed_count++;
        if (state == PROCESS_RUNNING)
            note_problem(family, outcome.remarks);
    }
    if (goes_on && (outcome.has_execed || (has_failed && state == PROCESS_EXECED)))
        descendants_follow_exec(family, &process);
    if (outcome.doorkeeper)
        ARRAY_PUSH(&family->doorkeepers, outcome.doorkeeper);
    close(member.listener);
    free(member.path);
    free(outcome.remarks);
}

void family_tend(struct family *family)
{
    for (size_t i = 0; i < family->members.count; i++) {
        struct member *member = &family->members.items[i];
        enum recording_phase phase = recording_phase(member->recording);
        if (!member->has_been_live && phase != RECORDING_STARTING && phase != RECORDING_FAILED)
            greet(family, member);
        if (phase == RECORDING_FAILED || phase == RECORDING_ENDED) {
            struct member leaving = *member;
            memmove(member, member + 1, (--family->members.count - i--) * sizeof *member);
            see_off(family, leaving);
        }
    }
    if (family->next_search && clock_now() >= family->next_search && !family->is_stopping)
        descendants_search(family);
}

bool family_is_starting(const struct family *family)
{
    for (size_t i = 0; i < family->members.count; i++)
        if (!family->members.items[i].has_been_live)
            return true;
    return !family->has_been_live && !family->is_stopping && !family->has_failed;
}

bool family_is_over(const struct family *family)
{
    if (family->members.count || family_is_starting(family))
        return false;
    return family->is_stopping || family->has_failed || !family->next_search || !descendants_may_come(family);
}

void family_conclude(struct family *family)
{
    FILE *remarks = family->farewell.remarks;
    if (family->trace_count > 1)
        remark(remarks, "%s traces in all; one report can merge them", units_count(family->trace_count).text);
    if (family->problem_count > MAX_REPORTED)
        remark(remarks, "%s more problems like those above are not shown",
               units_count(family->problem_count - MAX_REPORTED).text);
    if (family->missed_count)
        remark(remarks, "warning: %s of the descendants and their programs ended too soon or could not be recorded",
               units_count(family->missed_count).text);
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
