#include "attach/ptrace/syscalls.h"

#include "attach/base/clock.h"
#include "attach/process/descriptor.h"
#include "attach/process/procfs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

static const struct syscall_traits {
    long number;
    enum stop_effect effect;
    bool fails_with_eintr; /* The socket calls do when the socket has a timeout. */
} syscalls[] = {
#ifdef SYS_poll /* Newer architectures have only their successors. */
    {SYS_poll, STOP_UNNOTICED, false},
    {SYS_select, STOP_UNNOTICED, false},
    {SYS_pause, STOP_UNNOTICED, false},
    {SYS_epoll_wait, STOP_RENEWS_TIMEOUT, true},
#endif
    {SYS_ppoll, STOP_UNNOTICED, false},
    {SYS_pselect6, STOP_UNNOTICED, false},
    {SYS_nanosleep, STOP_UNNOTICED, false},
    {SYS_clock_nanosleep, STOP_UNNOTICED, false},
    {SYS_restart_syscall, STOP_UNNOTICED, false},
    {SYS_futex, STOP_UNNOTICED, false},
    {SYS_rt_sigsuspend, STOP_UNNOTICED, false},
    {SYS_wait4, STOP_UNNOTICED, false},
    {SYS_waitid, STOP_UNNOTICED, false},
    {SYS_flock, STOP_UNNOTICED, false},
    {SYS_fcntl, STOP_UNNOTICED, false},
    {SYS_msgrcv, STOP_UNNOTICED, false},
    {SYS_mq_timedreceive, STOP_UNNOTICED, false},
    {SYS_semop, STOP_UNNOTICED, true},
    {SYS_openat, STOP_RENEWS_TIMEOUT, false},
    {SYS_epoll_pwait, STOP_RENEWS_TIMEOUT, true},
    {SYS_epoll_pwait2, STOP_RENEWS_TIMEOUT, true},
    {SYS_rt_sigtimedwait, STOP_RENEWS_TIMEOUT, true},
    {SYS_semtimedop, STOP_RENEWS_TIMEOUT, true},
    {SYS_io_getevents, STOP_RENEWS_TIMEOUT, true},
    {SYS_io_uring_enter, STOP_RENEWS_TIMEOUT, true},
    {SYS_accept, STOP_RENEWS_TIMEOUT, true},
    {SYS_accept4, STOP_RENEWS_TIMEOUT, true},
    {SYS_read, STOP_RENEWS_TIMEOUT, true},
    {SYS_readv, STOP_RENEWS_TIMEOUT, true},
    {SYS_recvfrom, STOP_RENEWS_TIMEOUT, true},
    {SYS_recvmsg, STOP_RENEWS_TIMEOUT, true},
    {SYS_connect, STOP_UNKNOWN, true},
    {SYS_recvmmsg, STOP_CUTS_SHORT, true},
    {SYS_write, STOP_CUTS_SHORT, true},
    {SYS_writev, STOP_CUTS_SHORT, true},
    {SYS_pwritev2, STOP_CUTS_SHORT, true},
    {SYS_sendto, STOP_CUTS_SHORT, true},
    {SYS_sendmsg, STOP_CUTS_SHORT, true},
    {SYS_sendmmsg, STOP_CUTS_SHORT, true},
    {SYS_sendfile, STOP_CUTS_SHORT, true},
    {SYS_splice, STOP_CUTS_SHORT, true},
    {SYS_copy_file_range, STOP_CUTS_SHORT, true},
};

static struct syscall_traits find(long number)
{
    for (size_t i = 0; i < LENGTH_OF(syscalls); i++)
        if (syscalls[i].number == number)
            return syscalls[i];
    return (struct syscall_traits){number, STOP_UNKNOWN, false};
}

enum stop_effect syscall_stop_effect(long number, const uint64_t arguments[6])
{
    if ((number == SYS_recvfrom && arguments[3] & MSG_WAITALL) || (number == SYS_recvmsg && arguments[2] & MSG_WAITALL))
        return STOP_CUTS_SHORT;
    if (number == SYS_io_getevents && arguments[1] > 1)
        return STOP_CUTS_SHORT;
    return find(number).effect;
}

bool syscall_needs_restart(long number)
{
    return find(number).fails_with_eintr;
}

bool syscall_find_timeout(const struct process *process, long number, const uint64_t arguments[6],
                          struct syscall_timeout *timeout)
{
    switch (number) {
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
        if ((int)arguments[3] <= 0)
            return false;
        *timeout = (struct syscall_timeout){(uint32_t)arguments[3] * MILLISECOND, 3, false};
        return true;
    case SYS_rt_sigtimedwait:
    case SYS_epoll_pwait2:
    case SYS_semtimedop:
    case SYS_io_getevents:
        break;
    default:
        return false;
    }
    size_t argument = number == SYS_rt_sigtimedwait ? 2 : number == SYS_io_getevents ? 4 : 3;
    struct timespec length;
    if (!process_read(process, arguments[argument], &length, sizeof length) || (uint64_t)length.tv_sec > UINT32_MAX)
        return false;
    *timeout = (struct syscall_timeout){(uint64_t)length.tv_sec * SECOND + (uint64_t)length.tv_nsec, argument, true};
    return true;
}

uint64_t syscall_find_socket_timeout(const struct process *process, long number, const uint64_t arguments[6])
{
    bool receives = number == SYS_read || number == SYS_readv || number == SYS_recvfrom || number == SYS_recvmsg ||
                    number == SYS_accept || number == SYS_accept4;
    struct descriptor_kind kind;
    if ((!receives && find(number).effect != STOP_CUTS_SHORT) ||
        !descriptor_read_kind(process, (int)arguments[0], &kind) || !S_ISSOCK(kind.mode))
        return 0;
    struct descriptor_settings settings = descriptor_read_settings(process, (int)arguments[0], &kind);
    return receives ? settings.receive_timeout : settings.send_timeout;
}

enum syscall_sight syscall_look(const struct process *process, pid_t thread, struct syscall_view *view)
{
    char *text = procfs_read(process->directory, "task/%d/syscall", thread);
    struct task_stat stat;
    if (!text && (errno != EACCES || !procfs_read_thread_stat(process, thread, &stat)))
        return SIGHT_GONE;
    if (!text)
        return stat.state == 'R' ? SIGHT_RUNNING : SIGHT_HIDDEN;

    /* The text is "running"; or the call's number, six arguments and the stack pointer; or -1 outside a call. */
    char *rest;
    view->number = strtol(text, &rest, 10);
    enum syscall_sight sight = rest == text ? SIGHT_RUNNING : SIGHT_ASLEEP;
    for (size_t i = 0; i < LENGTH_OF(view->arguments); i++)
        view->arguments[i] = strtoull(rest, &rest, 16);
    view->stack_pointer = strtoull(rest, NULL, 16);
    free(text);
    return sight;
}
