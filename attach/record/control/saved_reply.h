/* The reply that a recorder leaves for a --detach that comes after its end. These are files in /tmp/heapattach-UID. */
#pragma once

#include "attach/record/control/reply.h"

#include <stdint.h>
#include <sys/types.h>

/* Where that folder cannot be had, a late --detach just finds nothing. */
void saved_reply_write(pid_t pid, uint64_t start_time, const struct reply *reply);
void saved_reply_remove(pid_t pid);

/* Removes those that no one has asked for in a week. */
void saved_reply_remove_old(void);

/* Appends the reply and removes it. A start time other than 0 must match, as the pid may have been reused. */
bool saved_reply_take(pid_t pid, uint64_t start_time, struct reply *reply);
