/*
 * How commands reach a recorder: an abstract Unix socket for each recorded process. Its name ends in a random number,
 * so no one can take it first, and both ends check who the other is. A recorder serves its own user and root.
 */
#pragma once

#include "attach/process/process.h"
#include "attach/record/control/reply.h"
#include "track/channel/channel.h"

enum request_kind {
    REQUEST_DETACH = 'd',
    REQUEST_MARK = 'm',
    REQUEST_STATUS = 's',
    REQUEST_OWN_STATUS = 'o', /* Without the descendants'. */
    REQUEST_PATH = 'p',
};

struct control_request {
    char kind;
    char label[MAX_MARK_LENGTH + 1];
};

/* These return a descriptor, or -1. Accepting also reads the request, and turns away those who may not make it. */
int control_listen(pid_t pid);
int control_accept(int listener, struct control_request *request);

enum control_answer { CONTROL_ANSWERED, CONTROL_NO_RECORDER, CONTROL_NOT_OURS };

/* Waits for the reply, and appends it. */
enum control_answer control_ask(pid_t pid, const struct control_request *request, struct reply *reply);

/* Appends the processes that some recorder listens for. */
void control_list(pid_array *pids);
