#include "inject/sandbox.h"

#include "inject/environment.h"
#include "inject/filter.h"
#include "inject/session.h"
#include "inject/threads.h"
#include "track/channel/control.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>

/* Only a thread that a signal handler has taken out of a hook needs this long. */
enum { MAX_WAIT_STEPS = 1000, WAIT_STEP_NS = NS_PER_MS };

static const int recording_calls[] = {RECORDING_SYSCALLS};

/* What a child or another program needs to get a recording of its own. */
static const int joining_calls[] = {OPENING_SYSCALLS, SYS_readlinkat, SYS_openat, SYS_read};

/* What the library needs besides when it is alone, with what libc calls for it. */
static const int writing_calls[] = {
    SYS_write,
    SYS_writev,
    SYS_pread64,
    SYS_ppoll,
    SYS_fstat,
    SYS_newfstatat,
    SYS_lstat,
    SYS_readlink,
    SYS_getcwd,
    SYS_flock,
    SYS_sysinfo,
    SYS_brk,
    SYS_clone,
    SYS_clone3,
    SYS_rseq,
    SYS_exit,
    SYS_getrandom,
    SYS_close_range,
    SYS_set_robust_list,
    SYS_rt_sigaction,
    SYS_sched_getaffinity,
};

#define JUDGE(filter, calls) filter_judge(filter, calls, sizeof(calls) / sizeof *(calls))

/* Whoever is asked may kill the process for a call that it did not expect, or never answer. */
static bool is_harmless(unsigned outcomes)
{
    return !(outcomes & (SECCOMP_KILLS | SECCOMP_ASKS));
}

static void wait_for_other_threads(void)
{
    _Atomic uint32_t never_woken = 0;
    /* At least once, for a thread on another CPU whose `is_busy` has yet to show. */
    int steps = 0;
    do
        futex_wait(&never_woken, 0, WAIT_STEP_NS);
    while ((process_page.threads_in_calls > 0 || threads_others_are_busy()) && ++steps < MAX_WAIT_STEPS);
}

/* Ends the recording, and returns once no thread will make another system call for the library. */
static bool confine_library(enum channel_state reason)
{
    environment_distrust_filters();
    /* A child that is not recorded makes none anyway. */
    if (process_page.phase != PROCESS_IS_SET_UP)
        return false;
    uint64_t signals = process_lock();
    session_give_up(reason);
    if (session.channel)
        channel_wake_recorder(session.channel);
    bool is_first = !atomic_exchange(&process_is_confined, true);
    process_unlock(signals);
    if (session.finish_trace)
        session.finish_trace(END_CUT, true);
    /* A filter can take effect in all threads at once. */
    wait_for_other_threads();
    system_calls_are_barred = true;
    return is_first;
}

static void tell_of_new_filter(void)
{
    uint64_t signals = process_lock();
    if (session.channel)
        session.channel->has_new_filter = true;
    process_unlock(signals);
}

static bool before_filter(const struct sock_fprog *filter)
{
    bool is_of_interest = process_page.phase == PROCESS_IS_SET_UP || environment_passes_library_on();
    if (!is_of_interest || !filter_is_readable(filter))
        return false;
    if (process_page.phase == PROCESS_IS_SET_UP)
        tell_of_new_filter();
    bool lets_others_join = is_harmless(JUDGE(filter, joining_calls));
    bool lets_writer_work = lets_others_join && is_harmless(JUDGE(filter, writing_calls));
    bool needs_writer = process_page.has_writer || environment_passes_output_on();
    if (JUDGE(filter, recording_calls) != SECCOMP_ALLOWS || (needs_writer && !lets_writer_work))
        return confine_library(CHANNEL_SANDBOXED);
    if (lets_others_join) {
        environment_trust_another_filter();
    } else {
        session.forbids_channels = true;
        environment_distrust_filters();
    }
    return false;
}

/* These two return whether they have confined the library. */
static bool before_seccomp(unsigned operation, unsigned flags, uintptr_t argument)
{
    bool is_strict = operation == SECCOMP_SET_MODE_STRICT && !flags && !argument;
    if (!is_strict && (operation != SECCOMP_SET_MODE_FILTER || !argument))
        return false;
    session_notice_fork();
    return is_strict ? confine_library(CHANNEL_SANDBOXED) : before_filter((const struct sock_fprog *)argument);
}

static bool before_prctl(int option, uintptr_t second, uintptr_t third)
{
    if (option == PR_SET_TSC && (int)second == PR_TSC_SIGSEGV) {
        session_notice_fork();
        return confine_library(CHANNEL_WITHOUT_CLOCK);
    }
    if (option == PR_SET_SECCOMP && second == SECCOMP_MODE_STRICT)
        return before_seccomp(SECCOMP_SET_MODE_STRICT, 0, 0);
    return option == PR_SET_SECCOMP && second == SECCOMP_MODE_FILTER &&
           before_seccomp(SECCOMP_SET_MODE_FILTER, 0, third);
}

/* If the program's call has failed, the recording stays ended, but another may begin. */
static long after_call(bool has_confined, long result)
{
    if (has_confined && result == -1) {
        system_calls_are_barred = false;
        process_is_confined = false;
    }
    return result;
}

int sandbox_make_prctl(real_function *real, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e)
{
    bool has_confined = before_prctl((int)a, b, c);
    return (int)after_call(has_confined, (int)real(a, b, c, d, e, 0));
}

long sandbox_make_syscall(long number, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e)
{
    long (*real)(long, ...) = (void *)bindings[SYSCALL_STUB].real;
    bool has_confined =
        (int)number == SYS_prctl ? before_prctl((int)a, b, c) : before_seccomp((unsigned)a, (unsigned)b, c);
    return after_call(has_confined, real(number, a, b, c, d, e));
}
