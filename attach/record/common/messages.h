/* What a recorder tells its user. The errors of attaching come with their own words. */
#pragma once

#include "attach/record/common/options.h"
#include "attach/record/common/progress.h"

#include <stdio.h>

#define MESSAGE_TOO_MANY_PIECES                                                                                     \
    "there were too many blocks to follow which lie in which, so the pieces of a pool that was destroyed may look " \
    "leaked"
#define MESSAGE_NO_THREAD "the recorder cannot start another thread"
#define MESSAGE_CHILDREN_NOT_RECORDED "child processes are not recorded without --children"
#define MESSAGE_MEMORY_LIMIT "the recorder reached its memory limit (--max-memory)"
#define MESSAGE_ADDRESS_SPACE_LIMIT "the recorder is near its limit on address space (ulimit -v, or -d)"

/* The text of a trace's warning. The caller frees it. */
char *message_pieces_went_with_slabs(uint64_t count);
char *message_missed_descendants(size_t count);

/* For --status. */
void message_progress(FILE *stream, const struct process *process, const char *path,
                      const struct recording_options *options, const struct trace_progress *progress);

void message_recorded(FILE *stream, const struct process *process, const char *path);
void message_warning(FILE *stream, enum warning_topic topic, const char *text);
void message_raw_totals(FILE *stream, struct heap_totals totals);
void message_lost_events(FILE *stream, uint64_t count);
void message_cannot_write(FILE *stream, const char *path, int error_number);
void message_ended_early(FILE *stream, struct ending ending);
void message_not_restored(FILE *stream, const struct process *process, struct error *error);
void message_ran_another_program(FILE *stream, const struct process *process);
void message_died(FILE *stream, const struct process *process);
void message_recording_has_ended(FILE *stream, pid_t pid);
void message_recorder_was_killed(FILE *stream, pid_t pid);

/* `missed` counts the descendants that no trace tells of. */
void message_tree_ended(FILE *stream, size_t traces, size_t hidden_problems, size_t missed);
