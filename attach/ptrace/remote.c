#include "attach/ptrace/remote.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/syscalls.h"
#include "attach/ptrace/workspace.h"

#include <assert.h>
#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>

enum {
    CALL_STACK_SIZE = 256 << 10,
    CLEANUP_STACK_SIZE = 512,
    HIGHEST_ERRNO = 4095,
};

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))

/*
 * A fault that finds its signal blocked makes the kernel drop the program's handler. SIGXFSZ has to arrive for us to
 * discard it.
 */
#define SIGNALS_LEFT_OPEN                                                                                       \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGTRAP) | \
     SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(LIBC_SETUID_SIGNAL) | SIGNAL_BIT(SIGXFSZ))

static uint64_t frame_of(const struct remote *remote, size_t cleanup_count)
{
    return remote->last_frame - cleanup_count * sizeof(struct cpu_frame);
}

static uint64_t next_frame(const struct remote *remote)
{
    return frame_of(remote, remote->cleanup_count);
}

static cpu_registers registers_for_frame(const struct remote *remote, uint64_t frame)
{
    cpu_registers registers = remote->original;
    cpu_enter_frame(&registers, &remote->libc->gadgets, frame);
    return registers;
}

static bool write_frame(const struct remote *remote, uint64_t address, const cpu_registers *registers, uint64_t mask,
                        uint64_t vectors)
{
    struct cpu_frame frame;
    cpu_frame_init(&frame, &remote->libc->gadgets, registers, mask, vectors);
    return process_write(remote->tracee->process, address, &frame, sizeof frame);
}

/* A call that is blocked cannot be undone. It finishes by itself, and meanwhile takes signals as usual. */
static void leave_alone(struct remote *remote)
{
    remote->state = REMOTE_LEFT_ALONE;
    remote->tracee->deadline = clock_now() + SECOND;
    enum tracee_stop stop = tracee_interrupt(remote->tracee);
    if (stop != TRACEE_GONE && stop != TRACEE_LATE)
        tracee_set_signal_mask(remote->tracee, remote->original_mask);
}

static bool run_until(struct remote *remote, enum tracee_stop (*run)(struct tracee *), enum tracee_stop wanted)
{
    while (remote->state == REMOTE_IN_HAND) {
        enum tracee_stop stop = run(remote->tracee);
        /* Our memfd may meet the limit on file size. The call fails just as well without the signal. */
        if (remote->tracee->signal == remote->marker || remote->tracee->signal == SIGXFSZ)
            remote->tracee->signal = 0;
        if (stop == wanted)
            return true;
        if (stop == TRACEE_GONE)
            remote->state = REMOTE_GONE;
        else if (stop == TRACEE_LATE)
            leave_alone(remote);
    }
    return false;
}

/* Judges a call by the arguments that it really has. */
static bool may_make_call(struct remote *remote, long number, const uint64_t *arguments)
{
    struct seccomp_call call = {.number = (int)number, .known = (1 << CPU_ARGUMENTS) - 1};
    memcpy(call.arguments, arguments, sizeof call.arguments);
    struct error later;
    bool is_allowed =
        filters_check(remote->filters, &call, remote->has_withheld_call ? &later : &remote->withheld_call);
    remote->has_withheld_call |= !is_allowed;
    return is_allowed;
}

static bool is_at_entry(const struct remote *remote)
{
    return cpu_syscall_result(&remote->tracee->registers) == -ENOSYS;
}

/* The stop at a call's entry comes before the filter is asked, so a call that it would kill for can still be failed. */
static void withhold_fatal_call(struct remote *remote)
{
    cpu_registers registers = remote->tracee->registers;
    long number = cpu_syscall_number(&registers);
    uint64_t arguments[CPU_ARGUMENTS];
    cpu_syscall_arguments(&registers, arguments);
    if (!is_at_entry(remote) || number < 0 || may_make_call(remote, number, arguments))
        return;
    cpu_replace_syscall(&registers, SYS_getpid, NULL);
    if (!tracee_set_registers(remote->tracee, &registers) ||
        !run_until(remote, tracee_run_to_syscall, TRACEE_AT_SYSCALL))
        return;
    registers = remote->tracee->registers;
    cpu_set_syscall_result(&registers, -EPERM);
    tracee_set_registers(remote->tracee, &registers);
}

/* Runs to the next entry or exit of a system call, and sets `at_frame` if that is the way into the frame. */
static bool step_towards_frame(struct remote *remote, uint64_t frame)
{
    const cpu_registers *registers = &remote->tracee->registers;
    if (!run_until(remote, tracee_run_to_syscall, TRACEE_AT_SYSCALL))
        return false;
    remote->at_frame = cpu_has_reached_frame(registers, frame);
    if (remote->at_frame)
        return true;
    withhold_fatal_call(remote);
    /* The kernel remembers one interrupted sleep for each thread. These calls replace the program's own. */
    long number = cpu_syscall_number(registers);
    remote->lost_deadline |= number == SYS_nanosleep || number == SYS_clock_nanosleep ||
                             cpu_syscall_result(registers) == -ERESTART_RESTARTBLOCK;
    return true;
}

static bool run_to_frame(struct remote *remote, uint64_t frame)
{
    while (step_towards_frame(remote, frame))
        if (remote->at_frame)
            return true;
    return false;
}

/* Leaves the thread at the entry of a system call, from which it will return to the next frame. */
static bool aim_syscall(struct remote *remote, long number, const uint64_t *arguments)
{
    if (remote->state != REMOTE_IN_HAND)
        return false;
    cpu_registers registers = registers_for_frame(remote, next_frame(remote));
    if (!remote->at_frame) {
        tracee_set_registers(remote->tracee, &registers);
        if (!run_to_frame(remote, next_frame(remote)))
            return false;
    }
    cpu_set_syscall_result(&registers, -ENOSYS);
    cpu_replace_syscall(&registers, number, arguments);
    remote->at_frame = false;
    return tracee_set_registers(remote->tracee, &registers);
}

long remote_syscall(struct remote *remote, long number, const uint64_t *arguments)
{
    if (!may_make_call(remote, number, arguments))
        return -EPERM;
    if (!aim_syscall(remote, number, arguments) || !run_until(remote, tracee_run_to_syscall, TRACEE_AT_SYSCALL))
        return -ESRCH;
    return cpu_syscall_result(&remote->tracee->registers);
}

static void aim_call(struct remote *remote, uint64_t function, const uint64_t *arguments, uint64_t frame, int marker)
{
    cpu_registers registers = remote->original;
    cpu_call(&registers, function, arguments, frame);
    if (marker)
        cpu_add_detour(&registers, remote->tracee->process, &remote->libc->gadgets, remote->libc->raise,
                       (uint64_t)marker);
    /* It is entering rt_sigreturn, which must not run. A filter might kill for a skipped call, so getpid runs instead.
     */
    if (remote->at_frame)
        cpu_replace_syscall(&registers, SYS_getpid, NULL);
    tracee_set_registers(remote->tracee, &registers);
}

static int32_t call_on_frame(struct remote *remote, uint64_t function, const uint64_t *arguments, uint64_t frame,
                             int marker)
{
    if (remote->state != REMOTE_IN_HAND)
        return -ESRCH;
    aim_call(remote, function, arguments, frame, marker);
    /* If another signal stops it first, the rest of the call is followed from one system call to the next. */
    if (marker)
        run_until(remote, tracee_run_to_signal, TRACEE_SIGNALLED);
    if (!run_to_frame(remote, frame))
        return -ESRCH;
    return cpu_call_result(&remote->tracee->registers, &remote->libc->gadgets);
}

static void write_call_frame(const struct remote *remote)
{
    cpu_registers onwards = registers_for_frame(remote, next_frame(remote));
    write_frame(remote, remote->call_frame, &onwards, remote->blocking_mask, 0);
}

static int32_t call_on_own_stack(struct remote *remote, uint64_t function, const uint64_t *arguments, int marker)
{
    if (remote->state != REMOTE_IN_HAND)
        return -ESRCH;
    write_call_frame(remote);
    return call_on_frame(remote, function, arguments, remote->call_frame, marker);
}

int32_t remote_call(struct remote *remote, uint64_t function, const uint64_t *arguments)
{
    return call_on_own_stack(remote, function, arguments, 0);
}

int32_t remote_call_untraced(struct remote *remote, uint64_t function, const uint64_t *arguments)
{
    return call_on_own_stack(remote, function, arguments, remote->marker);
}

/*
 * At the entry of a wait for a lock, makes that wait with a timeout and returns whether it ended sooner. If we die
 * meanwhile, the thread does not go back to a function that would wait for ever. It passes on any wake-up that it has
 * used, and runs the first `cleanup_count` clean-ups.
 */
static bool wait_for_lock(struct remote *remote, const uint64_t *futex, uint64_t timeout, size_t cleanup_count)
{
    assert(remote->cleanup_count < REMOTE_MOST_CLEANUPS);
    uint64_t way_out = frame_of(remote, remote->cleanup_count + 1);
    cpu_registers in_function = remote->tracee->registers, registers = remote->original;
    cpu_call(&registers, remote->libc->syscall, ARGUMENTS(SYS_futex, futex[0], FUTEX_WAKE_PRIVATE, 1),
             frame_of(remote, cleanup_count));
    write_frame(remote, way_out, &registers, remote->blocking_mask, 0);

    /* The kernel may restart a wait, so it needs a real system call instruction to go back to. */
    cpu_call(&registers, remote->libc->syscall, ARGUMENTS(SYS_futex, futex[0], futex[1], futex[2], timeout), way_out);
    cpu_replace_syscall(&registers, SYS_getpid, NULL);
    tracee_set_registers(remote->tracee, &registers);
    const cpu_registers *now = &remote->tracee->registers;
    do {
        if (!step_towards_frame(remote, way_out) || remote->at_frame)
            return false;
    } while (cpu_syscall_number(now) != SYS_futex || cpu_syscall_argument(now, 0) != futex[0] || is_at_entry(remote));
    if (cpu_syscall_result(now) == -ETIMEDOUT)
        return false;
    /* Whatever ended the wait, the function now looks at the lock again. */
    cpu_set_syscall_result(&in_function, 0);
    return tracee_set_registers(remote->tracee, &in_function);
}

bool remote_try_locking_call(struct remote *remote, const struct mapped_object *owner, uint64_t function,
                             const uint64_t *arguments, uint64_t unlock, uint64_t patience)
{
    if (remote->state != REMOTE_IN_HAND)
        return false;
    struct timespec left = {0};
    uint64_t timeout = remote_copy(remote, &left, sizeof left), deadline = clock_now() + patience;
    size_t earlier_cleanups = remote->cleanup_count;
    if (unlock)
        remote_defer(remote, unlock, ARGUMENTS(0));
    write_call_frame(remote);
    aim_call(remote, function, arguments, remote->call_frame, 0);

    while (step_towards_frame(remote, remote->call_frame) && !remote->at_frame) {
        uint64_t futex[CPU_ARGUMENTS], now = clock_now();
        cpu_syscall_arguments(&remote->tracee->registers, futex);
        if (cpu_syscall_number(&remote->tracee->registers) != SYS_futex || !is_at_entry(remote) ||
            (int)futex[1] != FUTEX_WAIT_PRIVATE || !object_contains(owner, futex[0]))
            continue;
        left.tv_nsec = (long)(deadline - MIN(now, deadline));
        process_write(remote->tracee->process, timeout, &left, sizeof left);
        if (!wait_for_lock(remote, futex, timeout, earlier_cleanups)) {
            remote->cleanup_count = earlier_cleanups;
            return false;
        }
    }
    return remote->state == REMOTE_IN_HAND;
}

void remote_defer(struct remote *remote, uint64_t function, const uint64_t *arguments)
{
    if (remote->state != REMOTE_IN_HAND)
        return;
    assert(remote->cleanup_count < REMOTE_MOST_CLEANUPS);
    cpu_registers registers = remote->original;
    cpu_call(&registers, function, arguments, next_frame(remote));
    struct remote_cleanup *cleanup = &remote->cleanups[remote->cleanup_count++];
    cleanup->function = function;
    memcpy(cleanup->arguments, arguments, sizeof cleanup->arguments);
    write_frame(remote, next_frame(remote), &registers, remote->blocking_mask, 0);
}

void remote_defer_syscall(struct remote *remote, long number, uint64_t first, uint64_t second)
{
    /* Unlike close and its kind, syscall() is no cancellation point. */
    remote_defer(remote, remote->libc->syscall, ARGUMENTS((uint64_t)number, first, second));
}

void remote_defer_restoring(struct remote *remote, uint64_t address, size_t size)
{
    uint64_t value;
    if (process_read(remote->tracee->process, address, &value, size))
        remote_defer(remote, remote->libc->copy_words,
                     ARGUMENTS(address, remote_copy(remote, &value, size), size / sizeof(uint32_t)));
}

void remote_clean_up(struct remote *remote, size_t count)
{
    while (remote->cleanup_count > count) {
        const struct remote_cleanup *cleanup = &remote->cleanups[--remote->cleanup_count];
        const uint64_t *arguments = cleanup->arguments;
        /* Going straight to the kernel takes fewer stops. */
        if (cleanup->function == remote->libc->syscall)
            remote_syscall(remote, (long)arguments[0], ARGUMENTS(arguments[1], arguments[2], arguments[3]));
        else
            call_on_frame(remote, cleanup->function, arguments, next_frame(remote), 0);
    }
}

uint64_t remote_copy(struct remote *remote, const void *data, size_t size)
{
    if (remote->state != REMOTE_IN_HAND)
        return 0;
    uint64_t address = remote->scratch;
    remote->scratch += roundup(size, sizeof(uint64_t));
    assert(remote->scratch <= remote->scratch_end);
    process_write(remote->tracee->process, address, data, size);
    return address;
}

bool remote_prepare_calls(struct remote *remote, size_t extra_scratch, struct error *error)
{
    uint64_t size = CALL_STACK_SIZE + sizeof(struct cpu_frame) + REMOTE_SCRATCH_SIZE + extra_scratch;
    long result = remote_syscall(remote, SYS_mmap,
                                 ARGUMENTS(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX));
    if (result < 0 && result >= -HIGHEST_ERRNO) {
        error_set(error, "it cannot map any more memory: %s", strerror((int)-result));
        return error_set_remedy(error, "raise its limits: prlimit --pid %d --as=unlimited --data=unlimited",
                                remote->tracee->process->pid);
    }
    uint64_t mapping = (uint64_t)result;
    remote_defer_syscall(remote, SYS_munmap, mapping, size);
    remote->call_frame = mapping + CALL_STACK_SIZE;
    remote->scratch = remote->call_frame + sizeof(struct cpu_frame);
    remote->scratch_end = mapping + size;

    /* A call gives only the low half of errno's address. It lies close to the thread pointer, which gives the rest. */
    uint64_t thread_pointer = cpu_thread_register(&remote->original);
    uint32_t low_half = (uint32_t)remote_call(remote, remote->libc->errno_location, ARGUMENTS(0));
    remote->errno_address = thread_pointer + (uint64_t)(int32_t)(low_half - (uint32_t)thread_pointer);
    remote_defer_restoring(remote, remote->errno_address, sizeof(int));
    return true;
}

static bool write_last_frame(struct remote *remote, const struct maps *maps)
{
    struct cpu_vectors for_frame;
    cpu_vectors_for_frame(&remote->vectors, &for_frame);
    size_t frames_size = (REMOTE_MOST_CLEANUPS + 1) * sizeof(struct cpu_frame);
    remote->workspace_size = CLEANUP_STACK_SIZE + frames_size + for_frame.size + CPU_VECTORS_ALIGNMENT;
    remote->workspace = workspace_find(remote->tracee, maps, remote->workspace_contents, remote->workspace_size);
    if (!remote->workspace)
        return false;
    uint64_t vectors = roundup(remote->workspace + CLEANUP_STACK_SIZE + frames_size, CPU_VECTORS_ALIGNMENT);
    remote->last_frame = vectors - sizeof(struct cpu_frame);

    /* rt_sigreturn restarts no system call, so the frame points back at the instruction that made it. */
    cpu_registers registers = remote->original;
    if (tracee_is_blocked(remote->tracee))
        cpu_repeat_syscall(&registers);
    return process_write(remote->tracee->process, vectors, for_frame.bytes, for_frame.size) &&
           write_frame(remote, remote->last_frame, &registers, remote->original_mask, vectors);
}

/*
 * Picks a signal that the program ignores, which the thread can raise to tell us that a call has returned. A tracer
 * is told even of an ignored signal, and if the tracer has died, raising it does nothing.
 */
static int choose_marker(const struct remote *remote)
{
    static const int ignored_by_default[] = {SIGURG, SIGWINCH, SIGCHLD};
    char *status = procfs_read(remote->tracee->process->directory, "task/%d/status", remote->tracee->id);
    uint64_t in_use = status ? strtoull(procfs_field(status, "SigCgt"), NULL, 16) | remote->original_mask : UINT64_MAX;
    free(status);
    for (size_t i = 0; i < LENGTH_OF(ignored_by_default); i++)
        if (!(in_use & SIGNAL_BIT(ignored_by_default[i])))
            return ignored_by_default[i];
    return 0;
}

bool remote_begin(struct remote *remote, struct tracee *tracee, const struct libc *libc, const struct maps *maps,
                  const struct filters *filters)
{
    *remote = (struct remote){.tracee = tracee, .libc = libc, .filters = filters, .original = tracee->registers};
    if (!cpu_vectors_save(&remote->vectors, tracee->id) || !tracee_get_signal_mask(tracee, &remote->original_mask) ||
        !write_last_frame(remote, maps))
        return false;
    /* Under a filter no call runs untraced, so that each system call can be judged. */
    remote->marker = filters->is_present ? 0 : choose_marker(remote);
    remote->blocking_mask =
        remote->original_mask | ~(SIGNALS_LEFT_OPEN | (remote->marker ? SIGNAL_BIT(remote->marker) : 0));

    /* The registers come first: if we die after blocking signals, the frame must be there to unblock them. */
    cpu_registers registers = registers_for_frame(remote, remote->last_frame);
    return tracee_set_registers(tracee, &registers) && tracee_set_signal_mask(tracee, remote->blocking_mask);
}

void remote_end(struct remote *remote)
{
    remote_clean_up(remote, 0);
    /*
     * The frame would lose a sleep's deadline, so we restore the registers ourselves. That has to be in the kind of
     * stop that the thread was taken from, since only after that one does the kernel restart an interrupted call.
     */
    if (!aim_syscall(remote, SYS_getpid, NULL) || !run_until(remote, tracee_run_to_interrupt, TRACEE_INTERRUPTED))
        return;
    if (remote->lost_deadline && cpu_syscall_number(&remote->original) >= 0 &&
        cpu_syscall_result(&remote->original) == -ERESTART_RESTARTBLOCK)
        cpu_set_syscall_result(&remote->original,
                               cpu_syscall_number(&remote->original) == SYS_restart_syscall ? -EINTR : -ERESTARTNOHAND);
    /* The registers come last: if we die before that, the thread still restores itself through the frame. */
    if (cpu_vectors_restore(&remote->vectors, remote->tracee->id) &&
        tracee_set_signal_mask(remote->tracee, remote->original_mask) &&
        tracee_set_registers(remote->tracee, &remote->original))
        process_write(remote->tracee->process, remote->workspace, remote->workspace_contents, remote->workspace_size);
}
