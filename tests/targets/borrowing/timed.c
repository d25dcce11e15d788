/* timed MODE MILLISECONDS: waits for that long in the mode's call, again and again, and says how long each wait took.
 */
#include "common.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

static int milliseconds, epoll, sockets[2];
static struct timespec timeout;
static sigset_t signals;

/* As Go and other runtimes make a call: not through libc, and counting on the registers being kept. */
static long raw_syscall(long number, long first, long second, long third, long fourth)
{
    long rdi = first, rsi = second, rdx = third;
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall" : "+a"(number), "+D"(rdi), "+S"(rsi), "+d"(rdx), "+r"(r10) : : "rcx", "r11", "memory");
    REQUIRE(r10 == fourth && rdi == first && rsi == second && rdx == third);
    return number;
}

static void in_epoll_wait(void)
{
    REQUIRE(epoll_wait(epoll, &(struct epoll_event){0}, 1, milliseconds) == 0);
}

static void in_raw_epoll_wait(void)
{
    REQUIRE(raw_syscall(SYS_epoll_wait, epoll, (long)&(struct epoll_event){0}, 1, milliseconds) == 0);
}

static void in_sigtimedwait(void)
{
    REQUIRE(sigtimedwait(&signals, NULL, &timeout) == -1 && errno == EAGAIN);
}

static void in_raw_sigtimedwait(void)
{
    REQUIRE(raw_syscall(SYS_rt_sigtimedwait, (long)&signals, 0, (long)&timeout, sizeof(long)) == -EAGAIN);
}

static void in_semtimedop(void)
{
    int semaphore = semget(IPC_PRIVATE, 1, 0600);
    bool timed_out = semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &timeout) == -1 && errno == EAGAIN;
    REQUIRE(semctl(semaphore, 0, IPC_RMID) == 0 && timed_out);
    /* Another wait would leave its semaphore behind when the test ends this process. */
    milliseconds = 0;
}

static void in_recv(void)
{
    REQUIRE(recv(sockets[0], &(char){0}, 1, 0) == -1 && errno == EAGAIN);
}

static const struct mode modes[] = {
    {"epoll_wait", in_epoll_wait},
    {"raw-epoll_wait", in_raw_epoll_wait},
    {"sigtimedwait", in_sigtimedwait},
    {"raw-sigtimedwait", in_raw_sigtimedwait},
    {"semtimedop", in_semtimedop},
    {"recv", in_recv},
    {0},
};

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    const struct mode *mode = find_mode(modes, argv[1]);
    milliseconds = (int)strtol(argv[2], NULL, 10);
    timeout = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L};
    struct timeval for_socket = {timeout.tv_sec, timeout.tv_nsec / 1000};
    epoll = epoll_create1(0);
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    REQUIRE(setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &for_socket, sizeof for_socket) == 0);
    say("ready");
    while (milliseconds) {
        long start = now();
        mode->run();
        dprintf(STDOUT_FILENO, "%ld\n", now() - start);
    }
    hear();
}
