#include "attach/record/common/messages.h"

#include "attach/base/remark.h"
#include "attach/base/text.h"
#include "attach/base/units.h"

#include <stdlib.h>
#include <unistd.h>

char *message_pieces_went_with_slabs(uint64_t count)
{
    return xasprintf("pieces that a pool never got back (%s) were freed along with their slabs, and are not counted as "
                     "leaked; `report --by peak` shows who held them",
                     units_count(count).text);
}

char *message_missed_descendants(size_t count)
{
    return xasprintf("%s of the descendants and their programs ended too soon or could not be recorded",
                     units_count(count).text);
}

void message_progress(FILE *stream, const struct process *process, const char *path,
                      const struct recording_options *options, const struct trace_progress *progress)
{
    fprintf(stream, "%d (", process->pid);
    text_print(stream, process->name);
    fprintf(stream, "): recording for %s to ", units_duration(progress->elapsed).text);
    text_print(stream, path);
    fprintf(stream, " (%s), by recorder %d\n  %s%s allocations of %s", units_size(progress->file_size).text, getpid(),
            options->settings.sample_interval ? "about " : "", units_count(progress->totals.allocations).text,
            units_size(progress->totals.allocated_bytes).text);
    if (options->kind != TRACE_RAW)
        fprintf(stream, "; %s live, %s at the peak", units_size(progress->totals.live_bytes).text,
                units_size(progress->totals.peak_bytes).text);
    if (progress->lost)
        fprintf(stream, "; %s events lost", units_count(progress->lost).text);
    if (progress->pause_us)
        fprintf(stream, "\n  attaching paused one thread for %.1f ms", (double)progress->pause_us / 1000);
    fputc('\n', stream);
}

void message_recorded(FILE *stream, const struct process *process, const char *path)
{
    remark(stream, "recorded %d (%s) to %s", process->pid, process->name,
           strcmp(path, "-") == 0 ? "standard output" : path);
}

void message_warning(FILE *stream, enum warning_topic topic, const char *text)
{
    remark(stream, "%s: %s", topic == WARNING_NOTE ? "note" : "warning", text);
}

void message_raw_totals(FILE *stream, struct heap_totals totals)
{
    remark(stream, "%s allocations of %s in all", units_count(totals.allocations).text,
           units_size(totals.allocated_bytes).text);
}

void message_lost_events(FILE *stream, uint64_t count)
{
    remark(stream, "the trace is incomplete: %s events were lost", units_count(count).text);
}

void message_cannot_write(FILE *stream, const char *path, int error_number)
{
    remark(stream, "the trace is incomplete: cannot write %s: %s", path, strerror(error_number));
}

void message_ended_early(FILE *stream, struct ending ending)
{
    remark(stream, "%s: %s", ending.reason == END_CUT ? "the trace is incomplete" : "recording stopped early",
           ending.cause);
}

void message_not_restored(FILE *stream, const struct process *process, struct error *error)
{
    process_add_context(process, "cannot remove the hooks from", error);
    remark_error(stream, error);
    remark(stream, "they no longer record, and --detach will try again");
}

void message_ran_another_program(FILE *stream, const struct process *process)
{
    remark(stream, "%d (%s) ran another program, which ends its trace; --children goes on after exec", process->pid,
           process->name);
}

void message_died(FILE *stream, const struct process *process)
{
    remark(stream, "%d (%s) was killed, or ended without calling exit()", process->pid, process->name);
}

void message_recording_has_ended(FILE *stream, pid_t pid)
{
    remark(stream, "the recording of %d has ended", pid);
}

void message_recorder_was_killed(FILE *stream, pid_t pid)
{
    remark(stream, "the trace is incomplete: the recorder of %d was killed", pid);
}

void message_tree_ended(FILE *stream, size_t traces, size_t hidden_problems, size_t missed)
{
    if (traces > 1)
        remark(stream, "%s traces in all; one report can merge them", units_count(traces).text);
    if (hidden_problems)
        remark(stream, "%s more problems like those above are not shown", units_count(hidden_problems).text);
    char *text = missed ? message_missed_descendants(missed) : NULL;
    if (text)
        remark(stream, "warning: %s", text);
    free(text);
}
