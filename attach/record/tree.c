#include "attach/record/tree.h"

#include "attach/base/clock.h"
#include "attach/base/remark.h"
#include "attach/process/descendants.h"
#include "attach/record/common/channel_file.h"
#include "attach/record/common/messages.h"
#include "attach/record/control/socket.h"
#include "attach/record/headroom.h"

#include <stdlib.h>
#include <unistd.h>

/* Words on more traces or problems than this would bury each other. */
enum { MAX_REPORTED = 8 };

static struct process_tree *tree_create(const struct session_context *context, pid_t pid)
{
    struct process_tree *tree = xcalloc(1, sizeof *tree);
    tree->context = context;
    tree->pid = pid;
    tree->control_socket = tree->named_process.directory = tree->named_process.memory = -1;
    reply_init(&tree->start_reply);
    reply_init(&tree->end_reply);
    return tree;
}

static struct process_tree *fail_to_start(struct process_tree *tree, const struct error *error)
{
    remark_error(tree->start_reply.remarks, error);
    tree->phase = TREE_FAILED;
    return tree;
}

static bool follows_children(const struct process_tree *tree)
{
    return tree->context->options->settings.children && !tree->is_asked_to_stop &&
           (tree->phase == TREE_ADDING_CHILDREN || tree->phase == TREE_RECORDING);
}

/* Returns whether the pid has had a trace before, by exec or by reuse. */
static bool note_traced(struct process_tree *tree, pid_t pid)
{
    bool added;
    struct table_entry *pids = xchecked(table_insert(&tree->traced_pids, (uint64_t)pid / 64 + 1, &added));
    uint64_t bit = UINT64_C(1) << pid % 64, before = pids->value;
    pids->value |= bit;
    return before & bit;
}

static bool open_file(struct process_tree *tree, pid_t pid, const char *program, struct trace_file *file,
                      struct error *error)
{
    const struct recording_options *options = tree->context->options;
    bool is_named = file == &tree->named_file, is_repeat = note_traced(tree, pid);
    enum when_taken when_taken = options->force ? TAKEN_REPLACE : is_named ? TAKEN_FAIL : TAKEN_NUMBER;
    char *name = trace_file_name(options->output, program, pid, options->kind == TRACE_RAW, !is_named);
    bool is_open = trace_file_open(file, name, !options->output || is_repeat ? TAKEN_NUMBER : when_taken, error);
    free(name);
    return is_open;
}

struct process_tree *tree_prepare(const struct session_context *context, pid_t pid)
{
    struct process_tree *tree = tree_create(context, pid);
    struct process *process = &tree->named_process;
    struct error error;
    if (!process_open(process, pid, &error)) {
        process_add_context(process, "cannot attach to", &error);
        return fail_to_start(tree, &error);
    }
    tree->pid = process->pid;
    return open_file(tree, process->pid, process->name, &tree->named_file, &error) ? tree : fail_to_start(tree, &error);
}

struct process_tree *tree_await(const struct session_context *context, pid_t pid, const char *program, int offer_file)
{
    struct process_tree *tree = tree_create(context, pid);
    struct error error;
    tree->discovery.is_launched = true;
    if (!open_file(tree, pid, program, &tree->named_file, &error))
        return fail_to_start(tree, &error);
    struct offer_listener *listener = offer_listener_create(offer_file, context->offers, pid);
    if (!listener) {
        error_set(&error, MESSAGE_NO_THREAD);
        return fail_to_start(tree, &error);
    }
    ARRAY_PUSH(&tree->discovery.listeners, listener);
    return tree;
}

void tree_destroy(struct process_tree *tree)
{
    discovery_deinit(&tree->discovery);
    process_close(&tree->named_process);
    trace_file_close(&tree->named_file);
    close(tree->control_socket);
    table_deinit(&tree->traced_pids);
    for (size_t i = 0; i < tree->marks.count; i++)
        free(tree->marks.items[i]);
    free(tree->marks.items);
    free(tree->members.items);
    reply_deinit(&tree->start_reply);
    reply_deinit(&tree->end_reply);
    free(tree);
}

/* The stream for one more problem, or NULL if there have been too many. */
static FILE *stream_for_problem(struct process_tree *tree)
{
    if (++tree->counts.problems > MAX_REPORTED)
        return NULL;
    return tree->phase == TREE_RECORDING ? tree->end_reply.remarks : tree->start_reply.remarks;
}

static void report_error(struct process_tree *tree, const struct error *error)
{
    FILE *stream = stream_for_problem(tree);
    if (stream)
        remark_error(stream, error);
}

static size_t count_starting(const struct process_tree *tree, size_t below_number)
{
    size_t count = 0;
    for (size_t i = 0; i < tree->members.count; i++)
        count += !tree->members.items[i].is_announced && tree->members.items[i].number < below_number;
    return count;
}

static bool prepare_descendant(struct process_tree *tree, struct session_setup *setup)
{
    const struct process *process = &setup->process;
    struct error error;
    if ((headroom_allows_session(tree->members.count, count_starting(tree, SIZE_MAX), &error) ||
         process_add_context(process, "cannot record", &error)) &&
        open_file(tree, process->pid, process->name, &setup->file, &error))
        return true;
    report_error(tree, &error);
    tree->discovery.missed_count++;
    reply_worsen(&tree->end_reply, RESULT_INCOMPLETE);
    if (setup->offered_channel >= 0)
        channel_file_answer(setup->offered_channel, false);
    close(setup->offered_channel);
    process_close(&setup->process);
    return false;
}

static void listen_for(struct process_tree *tree, struct tree_member *member)
{
    int *socket = member->pid == tree->pid ? &tree->control_socket : &member->control_socket;
    if (*socket < 0)
        *socket = control_listen(member->pid);
}

static bool process_is_fork(const struct process *process)
{
    struct task_stat stat;
    return procfs_read_stat(process->directory, "stat", &stat) && (stat.flags & TASK_FORKED_WITHOUT_EXEC);
}

static void add_member(struct process_tree *tree, const struct found_process *found)
{
    const struct process *process = &found->process;
    struct session_setup setup = {
        .process = *process,
        .offered_channel = found->channel,
        /* A forked child has its parent's blocks, and its parent's library. */
        .is_from_start = found->channel >= 0 && !process_is_fork(process),
        .is_newcomer = tree->phase == TREE_RECORDING,
        .tree = tree->pid,
        .earlier_marks = (const char *const *)tree->marks.items,
        .earlier_mark_count = tree->marks.count,
    };
    bool is_named = process->pid == tree->pid && tree->named_file.path;
    if (is_named) {
        setup.needs_named_functions = found->channel < 0 || !tree->context->options->settings.children;
        setup.file = tree->named_file;
        tree->named_file = (struct trace_file){0};
        tree->start_time = process->start_time;
    } else if (!prepare_descendant(tree, &setup)) {
        return;
    }
    for (size_t i = 0; i < tree->members.count; i++) {
        struct tree_member *earlier = &tree->members.items[i];
        if (earlier->pid == process->pid && session_process(earlier->session)->start_time == process->start_time) {
            earlier->has_successor = true;
            session_notice_exec(earlier->session);
        }
    }
    struct tree_member member = {.pid = process->pid,
                                 .path = xstrdup(setup.file.path),
                                 .control_socket = -1,
                                 .is_named = is_named,
                                 .number = tree->counts.sessions++};
    /* A process that made an offer runs on before its session is live. Any other may turn out to have a recorder. */
    if (found->channel >= 0)
        listen_for(tree, &member);
    member.session = session_start(tree->context, &setup);
    ARRAY_PUSH(&tree->members, member);
}

void tree_attach(struct process_tree *tree)
{
    add_member(tree, &(struct found_process){tree->named_process, -1});
    tree->named_process.directory = tree->named_process.memory = -1;
}

/* The caller frees the items. */
static process_list list_processes(const struct process_tree *tree)
{
    process_list list = {0};
    for (size_t i = 0; i < tree->members.count; i++)
        ARRAY_PUSH(&list, session_process(tree->members.items[i].session));
    return list;
}

static void take_discoveries(struct process_tree *tree)
{
    struct discovery *discovery = &tree->discovery;
    for (size_t i = 0; i < discovery->found.count; i++)
        add_member(tree, &discovery->found.items[i]);
    for (size_t i = 0; i < discovery->errors.count; i++)
        report_error(tree, &discovery->errors.items[i]);
    discovery->found.count = discovery->errors.count = 0;
}

void tree_take_offers(struct process_tree *tree, const struct channel_offer *offers, size_t count)
{
    enum offer_policy policy = tree->is_asked_to_stop || tree->phase > TREE_RECORDING ? ACCEPT_NONE
                               : tree->context->options->settings.children            ? ACCEPT_ALL
                               : tree->named_file.path                                ? ACCEPT_ROOT
                                                                                      : ACCEPT_NONE;
    process_list recorded = list_processes(tree);
    discovery_take_offers(&tree->discovery, tree->pid, policy, &recorded, offers, count);
    free(recorded.items);
    take_discoveries(tree);
}

static void search_for_children(struct process_tree *tree)
{
    process_list recorded = list_processes(tree);
    discovery_search(&tree->discovery, &recorded, tree->phase == TREE_RECORDING || tree->discovery.is_launched);
    free(recorded.items);
    take_discoveries(tree);
}

static void follow_exec(struct process_tree *tree, const struct process *process)
{
    process_list recorded = list_processes(tree);
    discovery_follow_exec(&tree->discovery, &recorded, process);
    free(recorded.items);
    take_discoveries(tree);
}

static void announce(struct process_tree *tree, struct tree_member *member)
{
    member->is_announced = true;
    if (tree->phase == TREE_CONNECTING)
        tree->phase = TREE_ADDING_CHILDREN;
    listen_for(tree, member);
    bool is_starting = tree->phase == TREE_ADDING_CHILDREN;
    if (strcmp(member->path, "-") != 0) {
        fprintf(tree->end_reply.output, "%s\n", member->path);
        if (is_starting)
            fprintf(tree->start_reply.output, "%s\n", member->path);
    }
    if (is_starting)
        fputs(session_warnings(member->session), tree->start_reply.remarks);
}

/* Also those that came and went unseen, as far as their parents' page faults give them away. */
static size_t count_missed(const struct process_tree *tree)
{
    size_t large = tree->counts.large_children, known = discovery_count_gone(&tree->discovery, tree->pid);
    for (size_t i = 0; i < tree->members.count; i++)
        large += session_large_children(tree->members.items[i].session);
    return tree->discovery.missed_count + (large > known ? large - known : 0);
}

/* The named process's trace tells of missed descendants. Those that are missed after its end go into the last trace. */
static void close_when_ready(struct process_tree *tree, struct tree_member *member)
{
    size_t open_count = 0;
    for (size_t i = 0; i < tree->members.count; i++)
        open_count += session_phase(tree->members.items[i].session) <= SESSION_AWAITING_CLOSE;
    if (!member->is_named && open_count > 1) {
        session_close(member->session, 0);
        return;
    }
    if (!member->closes_after)
        member->closes_after = tree->counts.sessions;
    /* A session that is still starting may yet fail. */
    if (count_starting(tree, member->closes_after))
        return;
    bool has_execed = process_state(session_process(member->session)) == PROCESS_EXECED || member->has_successor;
    if (tree->discovery.is_launched && member->pid == tree->pid && !has_execed)
        discovery_give_up(&tree->discovery);
    size_t missed = count_missed(tree);
    session_close(member->session, missed > tree->counts.missed_in_traces ? missed : 0);
    tree->counts.missed_in_traces = missed;
}

static void report_trace(struct process_tree *tree, const struct tree_member *member, const struct process *process,
                         const struct session_outcome *outcome)
{
    enum reply_result result = !outcome->is_restored ? RESULT_FAILED
                               : outcome->is_whole   ? RESULT_DONE
                                                     : RESULT_INCOMPLETE;
    reply_worsen(&tree->end_reply, result);
    if (++tree->counts.traces > MAX_REPORTED && !member->is_named &&
        (result == RESULT_DONE || ++tree->counts.problems > MAX_REPORTED))
        return;
    message_recorded(tree->end_reply.remarks, process, member->path);
    fputs(outcome->remarks, tree->end_reply.remarks);
}

static void remove_member(struct process_tree *tree, size_t index)
{
    struct tree_member member = tree->members.items[index], *place = &tree->members.items[index];
    memmove(place, place + 1, (--tree->members.count - index) * sizeof *place);
    bool has_failed = session_phase(member.session) == SESSION_FAILED;
    const struct process process = *session_process(member.session);
    enum process_state state = process_state(&process);
    tree->counts.large_children += session_large_children(member.session);
    struct session_outcome outcome = session_destroy(member.session);
    bool goes_on = !member.has_successor && follows_children(tree);
    if (!has_failed) {
        report_trace(tree, &member, &process, &outcome);
    } else if (member.is_named) {
        tree->phase = TREE_FAILED;
        if (*tree->context->start_decision != START_CALLED_OFF)
            fputs(outcome.remarks, tree->start_reply.remarks);
    } else if (goes_on && state != PROCESS_EXECED) {
        tree->discovery.missed_count++;
        FILE *stream = state == PROCESS_RUNNING ? stream_for_problem(tree) : NULL;
        if (stream)
            fputs(outcome.remarks, stream);
    } else if (tree->is_asked_to_stop && tree->phase == TREE_RECORDING) {
        tree->discovery.missed_count += descendant_notable_growth(member.pid) > 0;
    }
    if (goes_on && (outcome.has_execed || (has_failed && state == PROCESS_EXECED)))
        follow_exec(tree, &process);
    if (outcome.listener)
        ARRAY_PUSH(&tree->discovery.listeners, outcome.listener);
    close(member.control_socket);
    free(member.path);
    free(outcome.remarks);
}

static void advance_phase(struct process_tree *tree)
{
    bool is_idle = !tree->members.count;
    if (tree->phase == TREE_CONNECTING && is_idle && tree->is_asked_to_stop) {
        tree->phase = TREE_ENDED;
    } else if (tree->phase == TREE_ADDING_CHILDREN) {
        if (!count_starting(tree, SIZE_MAX) && *tree->context->start_decision != START_PENDING)
            tree->phase = TREE_RECORDING;
    } else if (tree->phase == TREE_RECORDING && is_idle &&
               !(follows_children(tree) && discovery_expects_more(&tree->discovery))) {
        size_t problems = tree->counts.problems, missed = count_missed(tree);
        message_tree_ended(tree->end_reply.remarks, tree->counts.traces,
                           problems > MAX_REPORTED ? problems - MAX_REPORTED : 0,
                           missed > tree->counts.missed_in_traces ? missed : 0);
        tree->phase = TREE_ENDED;
    }
}

void tree_update(struct process_tree *tree)
{
    for (size_t i = 0; i < tree->members.count;) {
        struct tree_member *member = &tree->members.items[i];
        enum session_phase phase = session_phase(member->session);
        if (!member->is_announced && phase != SESSION_STARTING && phase != SESSION_FAILED)
            announce(tree, member);
        if (phase == SESSION_ENDED || phase == SESSION_FAILED)
            remove_member(tree, i);
        else
            i++;
    }
    if (follows_children(tree) && clock_now() >= tree->discovery.next_search)
        search_for_children(tree);
    for (size_t i = 0; i < tree->members.count; i++)
        if (session_phase(tree->members.items[i].session) == SESSION_AWAITING_CLOSE)
            close_when_ready(tree, &tree->members.items[i]);
    advance_phase(tree);
}

bool tree_is_over(const struct process_tree *tree)
{
    return tree->phase > TREE_RECORDING && !tree->members.count;
}

bool tree_selects(const struct process_tree *tree, pid_t pid, const struct tree_member *member)
{
    return pid == tree->pid || pid == member->pid;
}

void tree_stop(struct process_tree *tree, pid_t pid, struct ending ending)
{
    if (pid == tree->pid && tree->phase == TREE_RECORDING && follows_children(tree)) {
        process_list recorded = list_processes(tree);
        discovery_stop(&tree->discovery, &recorded);
        free(recorded.items);
    }
    tree->is_asked_to_stop |= pid == tree->pid;
    for (size_t i = 0; i < tree->members.count; i++)
        if (tree_selects(tree, pid, &tree->members.items[i]))
            session_stop(tree->members.items[i].session, ending);
}

void tree_mark(struct process_tree *tree, pid_t pid, const char *label)
{
    for (size_t i = 0; i < tree->members.count; i++)
        if (tree_selects(tree, pid, &tree->members.items[i]))
            session_mark(tree->members.items[i].session, label);
    bool is_for_later_traces = pid == tree->pid && follows_children(tree);
    for (size_t i = 0; i < tree->marks.count; i++)
        is_for_later_traces &= strcmp(tree->marks.items[i], label) != 0;
    if (is_for_later_traces)
        ARRAY_PUSH(&tree->marks, xstrdup(label));
}
