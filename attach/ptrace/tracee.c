#include "attach/ptrace/tracee.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/syscalls.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>

enum { SYSCALL_STOP = SIGTRAP | 0x80 };

/* Most stops come within microseconds, so we first yield and do not sleep, unless a yield has cost a time slice. */
#define EAGER_TIME (100 * MICROSECOND)
#define SHORTEST_NAP (10 * MICROSECOND)
#define LONGEST_NAP MILLISECOND

bool tracee_check_status(const char *status, struct error *error)
{
    if (procfs_number(status, "Seccomp", 0) != SECCOMP_MODE_STRICT)
        return cpu_check_features(status, error);
    error_set(error, "it runs in seccomp's strict mode, which would kill it for loading a library");
    return error_set_remedy(error, "profile it with that sandbox turned off");
}

/* Fails if it has been killed since it stopped. */
static bool read_registers(struct tracee *tracee)
{
    struct iovec area = {&tracee->registers, sizeof tracee->registers};
    return ptrace(PTRACE_GETREGSET, tracee->id, NT_PRSTATUS, &area) == 0;
}

static enum tracee_stop classify_stop(struct tracee *tracee, int status)
{
    if (status >> 8 == PTRACE_EVENT_STOP)
        return TRACEE_INTERRUPTED;
    if (status == SYSCALL_STOP)
        return TRACEE_AT_SYSCALL;
    tracee->signal = status;
    return TRACEE_SIGNALLED;
}

/* Polls, because waitid has no timeout, and a timer's signal would disturb the rest of heapattach. */
static enum tracee_stop wait_for_stop(struct tracee *tracee)
{
    for (uint64_t start = clock_now();;) {
        siginfo_t event = {0};
        if (waitid(P_PID, (id_t)tracee->id, &event, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
            return TRACEE_GONE;
        bool is_stop = event.si_code == CLD_TRAPPED || event.si_code == CLD_STOPPED;
        if (event.si_pid && is_stop && read_registers(tracee))
            return classify_stop(tracee, event.si_status);
        if (event.si_pid && !is_stop) {
            /* A dead thread would hold up its process's exit or exec. The main thread's status is its parent's. */
            if (tracee->id != tracee->process->pid)
                waitid(P_PID, (id_t)tracee->id, &event, WEXITED | WNOHANG | __WALL);
            return TRACEE_GONE;
        }
        uint64_t now = clock_now(), nap = MAX((now - start) / 8, SHORTEST_NAP);
        /* A main thread that exits before the others reports nothing. Any other is waited for, to be collected. */
        if (nap >= LONGEST_NAP && tracee->id == tracee->process->pid &&
            !procfs_thread_is_alive(tracee->process, tracee->id))
            return TRACEE_GONE;
        if (now > tracee->deadline)
            return TRACEE_LATE;
        if (now - start < EAGER_TIME && !tracee->cpu_is_busy) {
            sched_yield();
            tracee->cpu_is_busy = clock_now() - now > LONGEST_NAP;
        } else {
            clock_sleep(MIN(nap, LONGEST_NAP));
        }
    }
}

enum tracee_stop tracee_interrupt(struct tracee *tracee)
{
    ptrace(PTRACE_INTERRUPT, tracee->id, 0, 0);
    return wait_for_stop(tracee);
}

enum tracee_stop tracee_seize(struct tracee *tracee, const struct process *process, pid_t id, uint64_t deadline)
{
    *tracee = (struct tracee){.process = process, .id = id, .deadline = deadline};
    /* Without this option, a stop at a system call would become a fatal SIGTRAP if heapattach died in it. */
    if (ptrace(PTRACE_SEIZE, id, 0, PTRACE_O_TRACESYSGOOD) != 0)
        return errno == ESRCH ? TRACEE_GONE : TRACEE_REFUSED;
    enum tracee_stop stop = tracee_interrupt(tracee);
    if (stop == TRACEE_GONE || stop == TRACEE_LATE)
        return stop;

    /* With this result the kernel restarts the call, unless a handler runs first and EINTR is due after all. */
    if (cpu_syscall_result(&tracee->registers) == -EINTR &&
        syscall_needs_restart(cpu_syscall_number(&tracee->registers))) {
        cpu_set_syscall_result(&tracee->registers, -ERESTARTNOHAND);
        tracee_set_registers(tracee, &tracee->registers);
    }
    return stop;
}

static bool resume(struct tracee *tracee, enum __ptrace_request request)
{
    bool resumed = ptrace(request, tracee->id, 0, (long)tracee->signal) == 0;
    tracee->signal = 0;
    return resumed;
}

void tracee_release(struct tracee *tracee)
{
    /* Another thread's exec or exit has killed it, and cannot finish until we have collected it. */
    if (!resume(tracee, PTRACE_DETACH)) {
        tracee->deadline = clock_now() + SECOND;
        if (wait_for_stop(tracee) != TRACEE_GONE)
            resume(tracee, PTRACE_DETACH);
    }
}

bool tracee_is_alive(struct tracee *tracee)
{
    return read_registers(tracee);
}

bool tracee_is_blocked(const struct tracee *tracee)
{
    return cpu_syscall_number(&tracee->registers) >= 0 && syscall_will_restart(cpu_syscall_result(&tracee->registers));
}

enum tracee_stop tracee_run_to_syscall(struct tracee *tracee)
{
    resume(tracee, PTRACE_SYSCALL);
    return wait_for_stop(tracee);
}

enum tracee_stop tracee_run_to_signal(struct tracee *tracee)
{
    resume(tracee, PTRACE_CONT);
    return wait_for_stop(tracee);
}

enum tracee_stop tracee_run_to_interrupt(struct tracee *tracee)
{
    ptrace(PTRACE_INTERRUPT, tracee->id, 0, 0);
    return tracee_run_to_signal(tracee);
}

bool tracee_set_registers(struct tracee *tracee, const cpu_registers *registers)
{
    tracee->registers = *registers;
    struct iovec area = {&tracee->registers, sizeof tracee->registers};
    return ptrace(PTRACE_SETREGSET, tracee->id, NT_PRSTATUS, &area) == 0;
}

bool tracee_write_code(const struct tracee *tracee, uint64_t address, const void *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(long)) {
        long word;
        memcpy(&word, (const char *)bytes + at, sizeof word);
        if (ptrace(PTRACE_POKETEXT, tracee->id, address + at, word) != 0)
            return false;
    }
    return true;
}

bool tracee_get_signal_mask(const struct tracee *tracee, uint64_t *mask)
{
    return ptrace(PTRACE_GETSIGMASK, tracee->id, sizeof *mask, mask) == 0;
}

bool tracee_set_signal_mask(const struct tracee *tracee, uint64_t mask)
{
    return ptrace(PTRACE_SETSIGMASK, tracee->id, sizeof mask, &mask) == 0;
}
