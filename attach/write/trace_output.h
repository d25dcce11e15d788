/*
 * The thread that does a trace's slow work: naming addresses, compressing and writing. Text waits for it in a queue, so
 * that reading the channel goes on meanwhile.
 */
#pragma once

#include "attach/write/address_writer.h"
#include "attach/write/trace_file.h"

#include <stdio.h>

struct trace_output_limits {
    uint64_t file_size, queue_size;
};

/* Runs on the output thread. */
typedef void trace_output_task(void *context);

struct trace_output *trace_output_create(const struct trace_file *file, struct trace_output_limits limits);

/* Waits until all is written. Returns 0, or the errno of the first failed write. */
int trace_output_finish(struct trace_output *output);
void trace_output_destroy(struct trace_output *output);

/* Only one thread may call the next four. */

/* The address is defined ahead of the text that is delivered next. */
void trace_output_add_address(struct trace_output *output, struct code_address address);

/* Queues whole lines, and may wait for a processor, but never for the file. An fd_writer can deliver to it. */
int trace_output_deliver(void *output, const char *text, size_t size);

/* Runs the task once all text before it is in the file. */
void trace_output_then(struct trace_output *output, trace_output_task *task, void *context);

/* Waits for the queue to empty. What is delivered afterwards is written even if the file is at its limit. */
void trace_output_begin_trailer(struct trace_output *output);

/* Why the trace has to end, or NULL. Text past a limit on the size is dropped. What waits for a slow file is kept. */
const char *trace_output_limit_reached(const struct trace_output *output);
int trace_output_error(const struct trace_output *output);
uint64_t trace_output_file_size(const struct trace_output *output);
