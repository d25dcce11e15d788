/*
 * The thread that does a trace's slow work: naming addresses, compressing and writing. Text waits for it in a queue, so
 * that reading the channel goes on meanwhile.
 */
#pragma once

#include "attach/write/namer.h"
#include "attach/write/trace_file.h"

#include <stdio.h>

struct scribe_limits {
    uint64_t file_size, queue_size;
};

/* Runs on the scribe's thread. */
typedef void scribe_task(void *context);

struct scribe *scribe_create(const struct trace_file *file, struct scribe_limits limits);

/* Waits until all is written. Returns 0, or the errno of the first failed write. */
int scribe_finish(struct scribe *scribe);
void scribe_destroy(struct scribe *scribe);

/* The next four are for the one thread that feeds the scribe. */

/* The address is defined ahead of the text that is delivered next. */
void scribe_add_address(struct scribe *scribe, struct code_address address);

/* Queues whole lines, and may wait for a processor, but never for the file. Its form fits an fd_writer. */
int scribe_deliver(void *scribe, const char *text, size_t size);

/* Runs the task once all text before it is in the file. */
void scribe_then(struct scribe *scribe, scribe_task *task, void *context);

/* Waits for the queue to empty. What is delivered afterwards is written even if the file is at its limit. */
void scribe_begin_trailer(struct scribe *scribe);

/* Why the trace has to end, or NULL. Text past a limit on the size is dropped. What waits for a slow file is kept. */
const char *scribe_limit_reached(const struct scribe *scribe);
int scribe_error(const struct scribe *scribe);
uint64_t scribe_file_size(const struct scribe *scribe);
