#include "attach/ptrace/syscalls.h"

#include "attach/base/memory.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

static const struct syscall {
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
};

static struct syscall find(long number)
{
    for (size_t i = 0; i < LENGTH_OF(syscalls); i++)
        if (syscalls[i].number == number)
            return syscalls[i];
    return (struct syscall){number, STOP_UNKNOWN, false};
}

enum stop_effect syscall_stop_effect(long number, const uint64_t arguments[6])
{
    if ((number == SYS_recvfrom && arguments[3] & MSG_WAITALL) || (number == SYS_recvmsg && arguments[2] & MSG_WAITALL))
        return STOP_CUTS_SHORT;
    return find(number).effect;
}

bool syscall_needs_restart(long number)
{
    return find(number).fails_with_eintr;
}
