/* --detach, --mark and --status: the commands for a recording that is already running. */
#include "attach/base/remark.h"
#include "attach/cli/print.h"
#include "attach/cli/recording.h"
#include "attach/record/control/saved_reply.h"
#include "attach/record/control/socket.h"

#include <bsd/string.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

static void fail(struct reply *reply, const struct process *process, const char *action, struct error *error)
{
    process_add_context(process, action, error);
    remark_error(reply->remarks, error);
    reply_worsen(reply, RESULT_FAILED);
}

static void explain_no_answer(enum control_answer answer, struct error *error)
{
    if (answer == CONTROL_NOT_OURS) {
        error_set(error, "another user is recording it");
        error_set_remedy(error, "run this as that user, or as root");
    } else {
        error_set(error, "it is not being recorded");
    }
}

/* There is no recorder to ask, but one may have saved its reply, or hooks that no longer record. */
static void detach_late(const struct arguments *arguments, pid_t pid, const struct process *process,
                        struct error *error, struct reply *reply)
{
    bool is_open = !error->message[0];
    struct injection_presence presence = is_open ? injection_find(process) : (struct injection_presence){0};
    if (presence.channel_of_another_version) {
        injection_explain_another_version(error);
        fail(reply, process, "cannot detach from", error);
        return;
    }
    bool has_reply = (is_open || (kill(pid, 0) != 0 && errno == ESRCH) || process->start_time) &&
                     saved_reply_take(process->pid ? process->pid : pid, process->start_time, reply);
    struct injection_options options = injection_options_from(arguments);
    bool is_hooked =
        presence.library && (presence.channel || presence.patches || reply->result != RESULT_DONE || !has_reply);
    if (is_hooked && !injection_stop(process, &options, error)) {
        fail(reply, process, "cannot detach from", error);
    } else if (!has_reply && (presence.channel || presence.patches)) {
        remark(reply->remarks, "removed the hooks that a recorder left in %d (%s)", process->pid, process->name);
    } else if (!has_reply) {
        if (is_open)
            explain_no_answer(CONTROL_NO_RECORDER, error);
        fail(reply, process, "cannot detach from", error);
    }
}

static void steer(const struct arguments *arguments, pid_t pid, const struct control_request *request,
                  const char *action, struct reply *reply)
{
    /* This also turns a thread's id into its process's. The process may be gone while its children are recorded. */
    struct process process;
    struct error error = {0};
    bool is_open = process_open(&process, pid, &error);
    if (is_open)
        error.message[0] = '\0';
    enum control_answer answer = control_ask(is_open ? process.pid : pid, request, reply);
    if (answer == CONTROL_NO_RECORDER && request->kind == REQUEST_DETACH) {
        detach_late(arguments, pid, &process, &error, reply);
    } else if (answer != CONTROL_ANSWERED) {
        if (is_open || answer == CONTROL_NOT_OURS)
            explain_no_answer(answer, &error);
        fail(reply, &process, action, &error);
    }
    if (is_open)
        process_close(&process);
}

static int steer_all(const struct arguments *arguments, const struct control_request *request, const char *action)
{
    struct reply reply;
    reply_init(&reply);
    for (size_t i = 0; i < arguments->pids.count; i++)
        steer(arguments, arguments->pids.items[i], request, action, &reply);
    int status = print_reply(&reply);
    reply_deinit(&reply);
    return status;
}

int command_detach(const struct arguments *arguments)
{
    return steer_all(arguments, &(struct control_request){.kind = REQUEST_DETACH}, "cannot detach from");
}

int command_mark(const struct arguments *arguments)
{
    struct control_request request = {.kind = REQUEST_MARK};
    if (!*arguments->mark || strlcpy(request.label, arguments->mark, sizeof request.label) >= sizeof request.label) {
        print_message("a mark's label must have from 1 to %d bytes", MAX_MARK_LENGTH);
        return STATUS_USAGE;
    }
    return steer_all(arguments, &request, "cannot mark");
}

int command_status(const struct arguments *arguments)
{
    if (arguments->pids.count)
        return steer_all(arguments, &(struct control_request){.kind = REQUEST_STATUS}, "no status for");
    pid_array pids = {0};
    struct reply reply;
    reply_init(&reply);
    control_list(&pids);
    size_t answers = 0;
    for (size_t i = 0; i < pids.count; i++) {
        enum control_answer answer =
            control_ask(pids.items[i], &(struct control_request){.kind = REQUEST_OWN_STATUS}, &reply);
        if (answer == CONTROL_NOT_OURS)
            fprintf(reply.output, "%d: recorded by another user\n", pids.items[i]);
        answers += answer != CONTROL_NO_RECORDER;
    }
    if (!answers)
        remark(reply.remarks, "nothing is being recorded");
    print_reply(&reply);
    reply_deinit(&reply);
    free(pids.items);
    return STATUS_SUCCESS;
}
