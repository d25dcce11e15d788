/* heapattach PID: records in the foreground, or leaves a recorder in the background. */
#include "attach/base/clock.h"
#include "attach/base/remark.h"
#include "attach/base/units.h"
#include "attach/cli/print.h"
#include "attach/cli/recording.h"
#include "attach/record/recorder.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

struct run {
    struct recorder *recorder;
    int signals;
    uint64_t first_signal; /* When it came, or 0. */
};

static void step(struct run *run)
{
    struct signalfd_siginfo signal;
    if (!recorder_step(run->recorder, run->signals) || read(run->signals, &signal, sizeof signal) <= 0)
        return;
    recorder_stop(run->recorder);
    /* Writing can be stuck for good, as on a pipe. Signals in quick succession are taken for one. */
    if (!run->first_signal) {
        run->first_signal = clock_now();
    } else if (clock_now() - run->first_signal > 2 * SECOND) {
        print_message("interrupted again: the trace is incomplete, and --detach removes any hooks that are left");
        _exit(STATUS_NO_VERDICT);
    }
}

/* Returns when the hooks are live, or when every process is as it was. `caller` is a pipe to the command, or -1. */
static void start(struct run *run, const struct arguments *arguments, const struct recording_options *options,
                  int caller, struct reply *reply)
{
    /* Blocked, not handled: a borrowed thread is always given back first. */
    int signals = catch_ending_signals();
    struct error error;
    *run = (struct run){.recorder = recorder_create(options, &error), .signals = signals};
    if (!run->recorder) {
        remark_error(reply->remarks, &error);
        reply_worsen(reply, RESULT_FAILED);
        return;
    }
    recorder_attach(run->recorder, arguments->pids.items, arguments->pids.count);
    const struct reply *start_reply = recorder_start_reply(run->recorder);
    while (recorder_is_starting(run->recorder) ||
           (start_reply->result == RESULT_FAILED && !recorder_is_over(run->recorder))) {
        step(run);
        if (poll(&(struct pollfd){.fd = caller}, 1, 0) > 0)
            recorder_stop(run->recorder);
    }
    reply_append(reply, start_reply);
}

static void show_progress(const struct recorder *recorder, bool has_live_bytes)
{
    struct trace_progress progress = recorder_progress(recorder);
    fprintf(stderr, "\r\033[K%s  %s allocations  %s%s  trace %s", units_duration(progress.elapsed).text,
            units_count(progress.totals.allocations).text,
            has_live_bytes ? units_size(progress.totals.live_bytes).text : "", has_live_bytes ? " live" : "",
            units_size(progress.file_size).text);
}

static int attach_in_foreground(const struct arguments *arguments, const struct recording_options *options)
{
    struct run run;
    struct reply start_reply;
    reply_init(&start_reply);
    start(&run, arguments, options, -1, &start_reply);
    if (start_reply.result == RESULT_DONE)
        remark(start_reply.remarks, "recording%s%s; Ctrl-C stops", options->duration ? " for " : "",
               options->duration ? units_duration(options->duration).text : "");
    /* The paths are printed once, when the traces are complete. */
    reply_flush(&start_reply);
    fputs(start_reply.remarks_text, stderr);
    int status = start_reply.result == RESULT_DONE ? STATUS_SUCCESS : STATUS_FAILED;
    bool shows_progress = isatty(STDERR_FILENO);
    while (status == STATUS_SUCCESS && !recorder_is_over(run.recorder)) {
        step(&run);
        if (shows_progress)
            show_progress(run.recorder, options->kind != TRACE_RAW);
    }
    if (status == STATUS_SUCCESS) {
        fputs(shows_progress ? "\r\033[K" : "", stderr);
        status = print_reply(recorder_end_reply(run.recorder));
    }
    reply_deinit(&start_reply);
    if (run.recorder)
        recorder_destroy(run.recorder);
    return status;
}

/* Keeps none of the caller's descriptors, or a shell that reads our output would wait for the recorder. */
static int leave_caller(int pipe)
{
    enum { CALLER = STDERR_FILENO + 1 };
    setsid();
    dup2(pipe, CALLER);
    closefrom(CALLER + 1);
    int nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd < CALLER; fd++)
        dup2(nothing, fd);
    if (nothing > CALLER)
        close(nothing);
    return CALLER;
}

static _Noreturn void be_recorder(const struct arguments *arguments, const struct recording_options *options, int pipe)
{
    struct run run;
    struct reply start_reply;
    int caller = leave_caller(pipe);
    reply_init(&start_reply);
    start(&run, arguments, options, caller, &start_reply);
    if (!reply_write(&start_reply, caller) && run.recorder)
        recorder_stop(run.recorder);
    close(caller);
    while (run.recorder && !recorder_is_over(run.recorder))
        step(&run);
    _exit(STATUS_SUCCESS);
}

void attach_in_background(const struct arguments *arguments, const struct recording_options *options,
                          struct reply *reply)
{
    int ends[2];
    pid_t recorder = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (recorder == 0)
        be_recorder(arguments, options, ends[1]);
    if (recorder < 0) {
        remark(reply->remarks, "cannot start the recorder: %m");
        reply_worsen(reply, RESULT_FAILED);
        return;
    }
    close(ends[1]);
    if (!reply_read(reply, ends[0])) {
        remark(reply->remarks, "the recorder was killed while it attached");
        reply_worsen(reply, RESULT_FAILED);
    }
    close(ends[0]);
}

static void explain_how_to_stop(const struct arguments *arguments, FILE *stream)
{
    fputs("heapattach: recording; stop with: heapattach --detach", stream);
    for (size_t i = 0; i < arguments->pids.count; i++)
        fprintf(stream, " %d", arguments->pids.items[i]);
    fputc('\n', stream);
}

int command_attach(const struct arguments *arguments)
{
    struct recording_options options;
    struct error error;
    if (!recording_options_from(arguments, &options, &error)) {
        print_error(&error);
        return STATUS_USAGE;
    }
    if (arguments->foreground || arguments->duration)
        return attach_in_foreground(arguments, &options);
    struct reply reply;
    reply_init(&reply);
    attach_in_background(arguments, &options, &reply);
    if (reply.result == RESULT_DONE)
        explain_how_to_stop(arguments, reply.remarks);
    int status = print_reply(&reply);
    reply_deinit(&reply);
    return status;
}
