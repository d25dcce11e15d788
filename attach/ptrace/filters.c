#include "attach/ptrace/filters.h"

#include "attach/process/diagnosis.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/libc.h"
#include "attach/ptrace/syscalls.h"
#include "track/channel/control.h"

#include <errno.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

/*
 * These are judged before the thread is touched. Every call is judged again as the thread makes it, which covers its
 * real arguments and whatever the program's own allocator calls. A test holds the lists against a real filter.
 */
#define BORROWING_SYSCALLS SYS_rt_sigreturn, SYS_getpid, SYS_mmap, SYS_munmap, SYS_futex
#define LOADING_SYSCALLS SYS_memfd_create, SYS_write, SYS_openat, SYS_close, LIBC_LOADING_SYSCALLS

enum { PROTECTION_ARGUMENT = 2 };

static bool refuse_unreadable(struct error *error)
{
    error_set(error, "it runs under a seccomp filter that heapattach may not read, and that might kill it");
    return error_set_remedy(error, "run heapattach as root on the host; or, if the filter is the default one of "
                                   "Docker, containerd or Podman, which never kill, add --ignore-seccomp");
}

bool filters_are_readable(struct error *error)
{
    return (capability_is_held(CAP_SYS_ADMIN) && prctl(PR_GET_SECCOMP) <= 0) || refuse_unreadable(error);
}

static bool read_programs(struct filters *filters, pid_t thread)
{
    for (size_t index = 0;; index++) {
        long length = ptrace(PTRACE_SECCOMP_GET_FILTER, thread, index, NULL);
        if (length <= 0)
            return errno == ENOENT;
        struct sock_fprog program = {(unsigned short)length, xcalloc(BPF_MAXINSNS, sizeof *program.filter)};
        ARRAY_PUSH(&filters->programs, program);
        if (ptrace(PTRACE_SECCOMP_GET_FILTER, thread, index, program.filter) != length)
            return false;
    }
}

bool filters_check(const struct filters *filters, const struct seccomp_call *call, struct error *error)
{
    for (size_t i = 0; i < filters->programs.count; i++) {
        const struct sock_fprog *program = &filters->programs.items[i];
        unsigned outcomes = seccomp_evaluate(program->filter, program->len, cpu_audit_architecture, call);
        /* A failed rt_sigreturn has nowhere to return to, so it is as fatal as a kill. */
        unsigned fatal = SECCOMP_KILLS | (call->number == SYS_rt_sigreturn ? SECCOMP_FAILS : 0);
        bool certain = !(outcomes & ~(fatal | SECCOMP_ASKS));
        if (!(outcomes & fatal) || (filters->trusted && !certain))
            continue;
        char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, call->number);
        error_set(error, "its seccomp filter %s kill it for calling %s, which recording needs",
                  certain ? "would" : "might", name ? name : "a system call");
        free(name);
        return error_set_remedy(error, "allow that call in its filter (for systemd, in SystemCallFilter=)%s",
                                certain ? "" : ", or take the risk with --ignore-seccomp");
    }
    return true;
}

static bool check_needed_call(const struct filters *filters, int number, struct error *error)
{
    if (number != SYS_mmap && number != SYS_mprotect)
        return filters_check(filters, &(struct seccomp_call){.number = number}, error);
    /* Filters often look at the protection. Only dlopen asks for code, and it maps that as such from the start. */
    static const uint64_t protections[] = {LIBRARY_PROTECTIONS, PROT_READ | PROT_EXEC};
    for (size_t i = 0; i < LENGTH_OF(protections) - (number == SYS_mprotect); i++) {
        struct seccomp_call call = {number, 1 << PROTECTION_ARGUMENT, {[PROTECTION_ARGUMENT] = protections[i]}};
        if (!filters_check(filters, &call, error))
            return false;
    }
    return true;
}

bool filters_allow_writable_code(const struct filters *filters)
{
    struct error ignored;
    struct seccomp_call call = {
        SYS_mprotect, 1 << PROTECTION_ARGUMENT, {[PROTECTION_ARGUMENT] = PROT_READ | PROT_WRITE | PROT_EXEC}};
    bool allows_writing = filters_check(filters, &call, &ignored);
    call.arguments[PROTECTION_ARGUMENT] = PROT_READ | PROT_EXEC;
    return allows_writing && filters_check(filters, &call, &ignored);
}

bool filters_init(struct filters *filters, const struct tracee *tracee, bool trusted, bool starts_library,
                  struct error *error)
{
    *filters = (struct filters){.trusted = trusted};
    char *status = procfs_read(tracee->process->directory, "task/%d/status", tracee->id);
    long mode = procfs_number(status, "Seccomp", 0);
    bool usable = tracee_check_status(status, error);
    free(status);
    if (!usable || !mode)
        return usable;
    filters->is_present = true;
    if (!read_programs(filters, tracee->id))
        return trusted || refuse_unreadable(error);

    static const int always[] = {BORROWING_SYSCALLS, RECORDING_SYSCALLS},
                     to_start[] = {LOADING_SYSCALLS, OPENING_SYSCALLS};
    bool is_safe = true;
    for (size_t i = 0; is_safe && i < LENGTH_OF(always); i++)
        is_safe = check_needed_call(filters, always[i], error);
    for (size_t i = 0; is_safe && starts_library && i < LENGTH_OF(to_start); i++)
        is_safe = check_needed_call(filters, to_start[i], error);
    return is_safe;
}

enum call_judgement { CALL_ALLOWED, CALL_MAY_BE_DENIED, CALL_NOT_JUDGED /* No filter could be read. */ };

static enum call_judgement judge_number(const struct tracee *tracee, long number)
{
    struct filters filters = {0};
    unsigned outcomes = SECCOMP_ALLOWS;
    bool is_read = read_programs(&filters, tracee->id);
    for (size_t i = 0; is_read && i < filters.programs.count; i++)
        outcomes |= seccomp_evaluate(filters.programs.items[i].filter, filters.programs.items[i].len,
                                     cpu_audit_architecture, &(struct seccomp_call){.number = (int)number});
    filters_deinit(&filters);
    return !is_read ? CALL_NOT_JUDGED : outcomes == SECCOMP_ALLOWS ? CALL_ALLOWED : CALL_MAY_BE_DENIED;
}

bool filters_surely_allow(const struct tracee *tracee, long number)
{
    char *status = procfs_read(tracee->process->directory, "task/%d/status", tracee->id);
    bool has_none = status && !procfs_number(status, "Seccomp", 0);
    free(status);
    return has_none || judge_number(tracee, number) == CALL_ALLOWED;
}

void filters_avoid_fatal_restart(struct tracee *tracee)
{
    cpu_registers registers = tracee->registers;
    long number = cpu_syscall_number(&registers);
    if (number < 0 || number == SYS_restart_syscall || cpu_syscall_result(&registers) != -ERESTART_RESTARTBLOCK)
        return;
    if (judge_number(tracee, SYS_restart_syscall) != CALL_MAY_BE_DENIED)
        return;
    cpu_set_syscall_result(&registers, -ERESTARTNOHAND);
    tracee_set_registers(tracee, &registers);
}

void filters_deinit(struct filters *filters)
{
    for (size_t i = 0; i < filters->programs.count; i++)
        free(filters->programs.items[i].filter);
    free(filters->programs.items);
}
