/* heapattach run: records a program from its start, and otherwise stands in for it. */
#include "attach/cli/print.h"
#include "attach/cli/recording.h"
#include "attach/record/launch.h"
#include "attach/record/recorder.h"
#include "track/channel/alive_flag.h"

#include <errno.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* As a shell has them. */
enum { STATUS_CANNOT_EXECUTE = 126, STATUS_NOT_FOUND = 127 };

static sigset_t relayed_signals(void)
{
    const int own[] = {SIGSEGV, SIGBUS,  SIGFPE,  SIGILL,  SIGTRAP, SIGSYS,
                       SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGPIPE, SIGXFSZ};
    sigset_t signals;
    sigfillset(&signals);
    for (size_t i = 0; i < LENGTH_OF(own); i++)
        sigdelset(&signals, own[i]);
    return signals;
}

/* A terminal signals the whole process group, except that only the session's leader hears of a hangup. */
static bool has_reached_child(const struct signalfd_siginfo *signal)
{
    return signal->ssi_code == SI_KERNEL && (signal->ssi_signo != SIGHUP || getsid(0) != getpid());
}

static void relay_signal(int signals, pid_t child)
{
    struct signalfd_siginfo signal;
    if (read(signals, &signal, sizeof signal) == sizeof signal && signal.ssi_signo != SIGCHLD &&
        !has_reached_child(&signal) && signal.ssi_pid != (uint32_t)child)
        kill(child, (int)signal.ssi_signo);
}

/* Leaves the child to be collected, and any ptrace stop to the thread that waits for it. */
static bool has_ended(pid_t child)
{
    siginfo_t change = {0};
    return waitid(P_PID, (id_t)child, &change, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           (change.si_pid && change.si_code != CLD_TRAPPED && change.si_code != CLD_STOPPED);
}

static int end_like(int wait_status)
{
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    int number = WTERMSIG(wait_status);
    sigset_t just_that;
    sigemptyset(&just_that);
    sigaddset(&just_that, number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &just_that, NULL);
    raise(number);
    return 128 + number;
}

/* Returns whether there is a trace. */
static bool print_outcome(const struct recorder *recorder)
{
    const struct reply *start_reply = recorder_start_reply(recorder), *end_reply = recorder_end_reply(recorder);
    reply_flush(start_reply);
    reply_flush(end_reply);
    fputs(start_reply->result == RESULT_FAILED ? start_reply->remarks_text : end_reply->remarks_text, stderr);
    return end_reply->output_size;
}

static int supervise(struct recorder *recorder, struct launch *launch, const struct arguments *arguments,
                     const sigset_t *relayed)
{
    const char *program = arguments->program[0];
    const char *name = strrchr(program, '/') ? strrchr(program, '/') + 1 : program;
    bool runs = recorder_await(recorder, launch->pid, name, launch->offer_file);
    int exec_error = launch_release(launch, runs), signals = signalfd(-1, relayed, SFD_CLOEXEC), wait_status = 0;
    while (!recorder_is_over(recorder) || !has_ended(launch->pid)) {
        if (has_ended(launch->pid))
            recorder_stop(recorder);
        if (recorder_step(recorder, signals))
            relay_signal(signals, launch->pid);
    }
    waitpid(launch->pid, &wait_status, 0);
    if (exec_error) {
        print_message("cannot run %s: %s", program, strerror(exec_error));
        return exec_error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_EXECUTE;
    }
    bool has_trace = print_outcome(recorder);
    if (recorder_start_reply(recorder)->result == RESULT_FAILED && !has_trace &&
        recorder_start_reply(recorder)->remarks_size)
        return STATUS_FAILED;
    if (arguments->children && alive_flag_has_mappings(launch->offer_file)) {
        print_message("warning: descendants have outlived %s, and recording has ended with it", program);
        print_message("keep a daemon in the foreground, or attach to it with --children once it runs");
    }
    if (runs && !has_trace) {
        print_message("nothing was recorded: %s did not load the library", program);
        print_message("a program that is static, set-user-ID or not built on glibc cannot be recorded");
    }
    return !runs || (!has_trace && wait_status == 0) ? STATUS_FAILED : end_like(wait_status);
}

int command_run(const struct arguments *arguments)
{
    struct recording_options options;
    struct error error;
    if (!recording_options_from(arguments, &options, &error)) {
        print_error(&error);
        return STATUS_USAGE;
    }
    sigset_t relayed = relayed_signals(), original;
    sigprocmask(SIG_BLOCK, &relayed, &original);
    struct launch launch;
    if (!launch_prepare(&launch, arguments->program, &options, &original, &error))
        return print_error(&error);
    signal(SIGCHLD, SIG_DFL);
    struct recorder *recorder = recorder_create(&options, &error);
    if (!recorder)
        return print_error(&error);
    int status = supervise(recorder, &launch, arguments, &relayed);
    recorder_destroy(recorder);
    return status;
}
