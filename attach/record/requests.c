#include "attach/record/requests.h"

#include "attach/record/common/messages.h"
#include "attach/record/control/saved_reply.h"
#include "attach/record/control/socket.h"

#include <stdlib.h>
#include <unistd.h>

void requests_accept(request_list *requests, int socket, struct process_tree *tree, pid_t pid)
{
    struct control_request asked;
    struct open_request request = {control_accept(socket, &asked), 0, tree, pid, NULL};
    if (request.fd < 0)
        return;
    request.kind = asked.kind;
    for (size_t i = 0; i < tree->members.count && !request.path; i++)
        if (tree->members.items[i].pid == pid)
            request.path = xstrdup(tree->members.items[i].path);
    if (asked.kind == REQUEST_MARK)
        tree_mark(tree, pid, asked.label);
    if (asked.kind == REQUEST_DETACH)
        tree_stop(tree, pid, (struct ending){END_DETACHED, NULL});
    ARRAY_PUSH(requests, request);
}

static bool detaches_tree(const struct open_request *request)
{
    return request->kind == REQUEST_DETACH && request->pid == request->tree->pid;
}

/* Returns false while the request is still being carried out. */
static bool compose_answer(const struct open_request *request, struct reply *reply)
{
    const struct process_tree *tree = request->tree;
    if (detaches_tree(request)) {
        reply_append(reply, &tree->end_reply);
        return tree_is_over(tree);
    }
    size_t selected = 0;
    for (size_t i = 0; i < tree->members.count; i++) {
        const struct tree_member *member = &tree->members.items[i];
        if (!tree_selects(tree, request->pid, member))
            continue;
        if (request->kind == REQUEST_DETACH ||
            (request->kind == REQUEST_MARK && session_has_unwritten_marks(member->session)))
            return false;
        if (request->kind == REQUEST_STATUS || (request->kind == REQUEST_OWN_STATUS && member->pid == request->pid)) {
            struct trace_progress progress = session_progress(member->session);
            message_progress(reply->output, session_process(member->session), member->path, tree->context->options,
                             &progress);
        }
        selected++;
    }
    if (request->path && (request->kind == REQUEST_DETACH || request->kind == REQUEST_PATH)) {
        fprintf(reply->output, "%s\n", request->path);
        reply_worsen(reply, request->kind == REQUEST_DETACH ? tree->end_reply.result : RESULT_DONE);
    } else if (!selected || request->kind == REQUEST_PATH) {
        message_recording_has_ended(reply->remarks, request->pid);
        reply_worsen(reply, RESULT_FAILED);
    }
    return true;
}

void requests_answer(request_list *requests, const struct process_tree *tree)
{
    size_t waiting = 0;
    for (size_t i = 0; i < requests->count; i++) {
        struct open_request *request = &requests->items[i];
        struct reply reply;
        reply_init(&reply);
        if (request->tree == tree && compose_answer(request, &reply)) {
            /* First, so that a second --detach finds nothing once the command has returned. */
            if (detaches_tree(request))
                saved_reply_remove(tree->pid);
            reply_write(&reply, request->fd);
            close(request->fd);
            free(request->path);
        } else {
            requests->items[waiting++] = *request;
        }
        reply_deinit(&reply);
    }
    requests->count = waiting;
}
