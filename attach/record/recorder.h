/* The process that records: its trees of sessions, the commands that come to it, and its limits. */
#pragma once

#include "attach/record/common/options.h"
#include "attach/record/common/progress.h"
#include "attach/record/control/reply.h"

/* Block the signals that you want to handle first, since this starts threads. */
struct recorder *recorder_create(const struct recording_options *options, struct error *error);

/* These only begin. If one process cannot be recorded, none is, and no file changes. */
void recorder_attach(struct recorder *recorder, const pid_t *pids, size_t count);
bool recorder_await(struct recorder *recorder, pid_t child, const char *program, int offer_file);

/* Does what there is to do, waiting a moment for it. Returns whether the caller's descriptor is ready to be read. */
bool recorder_step(struct recorder *recorder, int fd);

bool recorder_is_starting(const struct recorder *recorder);
bool recorder_is_over(const struct recorder *recorder);
void recorder_stop(struct recorder *recorder);

/* The sums over all sessions. */
struct trace_progress recorder_progress(const struct recorder *recorder);

/* What there is to say once starting is done, and once all is over. */
const struct reply *recorder_start_reply(const struct recorder *recorder);
const struct reply *recorder_end_reply(const struct recorder *recorder);

void recorder_destroy(struct recorder *recorder);
