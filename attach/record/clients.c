#include "attach/record/clients.h"

#include "attach/base/remark.h"
#include "attach/base/text.h"
#include "attach/base/units.h"
#include "attach/record/will.h"

#include <stdlib.h>
#include <unistd.h>

static void describe(FILE *stream, const struct family *family, const struct member *member)
{
    struct progress progress = recording_progress(member->recording);
    fprintf(stream, "%d (", member->pid);
    text_print(stream, recording_process(member->recording)->name);
    fprintf(stream, "): recording for %s to ", units_duration(progress.elapsed).text);
    text_print(stream, member->path);
    fprintf(stream, " (%s), by recorder %d\n  %s%s allocations of %s", units_size(progress.file_size).text, getpid(),
            family->shared.options->settings.sample_interval ? "about " : "",
            units_count(progress.totals.allocations).text, units_size(progress.totals.allocated_bytes).text);
    if (family->shared.options->kind != TRACE_RAW)
        fprintf(stream, "; %s live, %s at the peak", units_size(progress.totals.live_bytes).text,
                units_size(progress.totals.peak_bytes).text);
    if (progress.lost)
        fprintf(stream, "; %s events lost", units_count(progress.lost).text);
    if (progress.pause_us)
        fprintf(stream, "\n  attaching paused one thread for %.1f ms", (double)progress.pause_us / 1000);
    fputc('\n', stream);
}

void clients_accept(client_array *clients, int listener, struct family *family, pid_t pid)
{
    struct request request;
    struct client client = {control_accept(listener, &request), 0, family, pid, NULL};
    if (client.fd < 0)
        return;
    client.kind = request.kind;
    for (const struct member *member = family->members.items; member < family->members.items + family->members.count;
         member++) {
        if (request.kind == REQUEST_MARK && family_selects(family, pid, member))
            recording_mark(member->recording, request.label);
        if (member->pid == pid && !client.path)
            client.path = xstrdup(member->path);
    }
    if (request.kind == REQUEST_DETACH)
        family_stop(family, pid, (struct ending){"detached", NULL});
    ARRAY_PUSH(clients, client);
}

/* Returns false while the request is still being carried out. */
static bool compose_answer(const struct client *client, struct reply *reply)
{
    const struct family *family = client->family;
    size_t selected = 0;
    for (const struct member *member = family->members.items; member < family->members.items + family->members.count;
         member++) {
        if (!family_selects(family, client->pid, member))
            continue;
        if (client->kind == REQUEST_DETACH ||
            (client->kind == REQUEST_MARK && recording_has_unwritten_marks(member->recording)))
            return false;
        if (client->kind == REQUEST_STATUS || (client->kind == REQUEST_OWN_STATUS && member->pid == client->pid))
            describe(reply->output, family, member);
        selected++;
    }
    if (client->kind == REQUEST_DETACH && client->pid == family->pid) {
        reply_append(reply, &family->farewell);
    } else if (client->kind == REQUEST_DETACH || (client->kind == REQUEST_PATH && client->path)) {
        fprintf(reply->output, "%s\n", client->path);
        reply_worsen(reply, client->kind == REQUEST_DETACH ? family->farewell.result : RESULT_DONE);
    } else if (!selected || client->kind == REQUEST_PATH) {
        remark(reply->remarks, "the recording of %d has ended", client->pid);
        reply_worsen(reply, RESULT_FAILED);
    }
    return true;
}

void clients_answer(client_array *clients, const struct family *family)
{
    size_t waiting = 0;
    for (size_t i = 0; i < clients->count; i++) {
        struct client *client = &clients->items[i];
        struct reply reply;
        reply_init(&reply);
        if (client->family == family && compose_answer(client, &reply)) {
            /* The will goes first: once the command has returned, a second --detach must find nothing. */
            if (client->kind == REQUEST_DETACH && client->pid == family->pid)
                will_remove(family->pid);
            reply_write(&reply, client->fd);
            close(client->fd);
            free(client->path);
        } else {
            clients->items[waiting++] = *client;
        }
        reply_deinit(&reply);
    }
    clients->count = waiting;
}
