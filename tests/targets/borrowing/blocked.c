/*
 * blocked MODE [ID]: the only thread blocks in one call, and says "woken" if that ends as it should. The calls end on
 * input (a socket), on SIGUSR1, or as their mode says.
 */
#include "common.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <time.h>

enum { HOUR = 3600, LARGE = 4 << 20 };

static const struct timespec hour = {HOUR, 0};
static struct pollfd input = {STDIN_FILENO, POLLIN, 0};
static sigset_t no_signals, wake_signal;
static volatile sig_atomic_t signalled;
static char buffer[LARGE];
static int id;

static int watch_input(void)
{
    int epoll = epoll_create1(0);
    REQUIRE(epoll_ctl(epoll, EPOLL_CTL_ADD, STDIN_FILENO, &(struct epoll_event){.events = EPOLLIN}) == 0);
    return epoll;
}

static void in_epoll_wait(void)
{
    REQUIRE(epoll_wait(watch_input(), &(struct epoll_event){0}, 1, HOUR * 1000) == 1);
}

static void in_epoll_pwait(void)
{
    REQUIRE(epoll_pwait(watch_input(), &(struct epoll_event){0}, 1, -1, &no_signals) == -1 && signalled);
}

static void in_poll(void)
{
    REQUIRE(poll(&input, 1, HOUR * 1000) == 1);
}

static void in_ppoll(void)
{
    REQUIRE(ppoll(&input, 1, &hour, &no_signals) == 1);
}

static void in_select(void)
{
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(STDIN_FILENO, &readable);
    REQUIRE(select(1, &readable, NULL, NULL, &(struct timeval){HOUR, 0}) == 1);
}

static void in_read(void)
{
    REQUIRE(hear());
}

static void set_timeout(int socket)
{
    REQUIRE(setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){HOUR, 0}, sizeof(struct timeval)) == 0);
}

static void in_recv(void)
{
    set_timeout(STDIN_FILENO);
    REQUIRE(recv(STDIN_FILENO, buffer, 1, 0) == 1);
}

static void in_accept(void)
{
    set_timeout(id);
    REQUIRE(accept(id, NULL, NULL) >= 0);
}

static void in_nanosleep(void)
{
    struct timespec left;
    REQUIRE(nanosleep(&hour, &left) == -1 && signalled && left.tv_sec < HOUR);
}

static void in_sigtimedwait(void)
{
    REQUIRE(sigtimedwait(&wake_signal, NULL, &hour) == SIGUSR1);
}

static void in_sigsuspend(void)
{
    REQUIRE(sigsuspend(&no_signals) == -1 && signalled);
}

static void in_semop(void)
{
    int semaphore = semget(IPC_PRIVATE, 1, 0600);
    bool woken = semop(semaphore, &(struct sembuf){0, -1, 0}, 1) == -1 && signalled;
    REQUIRE(semctl(semaphore, 0, IPC_RMID) == 0 && woken);
}

static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;

static void in_condition(void)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    REQUIRE(pthread_cond_timedwait(&condition, &mutex, &(struct timespec){time(NULL) + HOUR, 0}) == 0 && signalled);
}

static void in_large_write(void)
{
    REQUIRE(write(STDIN_FILENO, buffer, LARGE) == LARGE);
}

static void in_small_writes(void)
{
    for (size_t done = 0; done < LARGE; done += PIPE_BUF)
        REQUIRE(write(id, buffer, PIPE_BUF) == PIPE_BUF);
}

static void in_waitall(void)
{
    REQUIRE(recv(STDIN_FILENO, buffer, LARGE, MSG_WAITALL) == LARGE);
}

static void in_recvmsg_below_low_water(void)
{
    char control[64];
    struct msghdr message = {.msg_iov = &(struct iovec){buffer, 100},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    REQUIRE(setsockopt(STDIN_FILENO, SOL_SOCKET, SO_RCVLOWAT, &(int){100}, sizeof(int)) == 0);
    REQUIRE(recvmsg(STDIN_FILENO, &message, 0) == 100);
}

static const struct mode modes[] = {
    {"epoll_wait", in_epoll_wait},
    {"epoll_pwait", in_epoll_pwait},
    {"poll", in_poll},
    {"ppoll", in_ppoll},
    {"select", in_select},
    {"read", in_read},
    {"recv", in_recv},
    {"accept", in_accept},
    {"nanosleep", in_nanosleep},
    {"sigtimedwait", in_sigtimedwait},
    {"sigsuspend", in_sigsuspend},
    {"semop", in_semop},
    {"condition", in_condition},
    {"write", in_large_write},
    {"small-writes", in_small_writes},
    {"waitall", in_waitall},
    {"low-water", in_recvmsg_below_low_water},
    {0},
};

static void wake(int signal)
{
    signalled = signal;
    /* The only waiter is the thread that this handler has interrupted, in its futex. */
    pthread_cond_signal(&condition);
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    const struct mode *mode = find_mode(modes, argv[1]);
    id = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    signal(SIGUSR1, wake);
    sigaddset(&wake_signal, SIGUSR1);
    bool masked = strstr("epoll_pwait ppoll sigtimedwait sigsuspend", mode->name);
    sigprocmask(SIG_SETMASK, masked ? &wake_signal : &no_signals, NULL);
    say("ready");
    mode->run();

    sigset_t mask;
    sigprocmask(SIG_SETMASK, NULL, &mask);
    REQUIRE(sigismember(&mask, SIGUSR1) == masked && !sigismember(&mask, SIGTERM));
    say("woken");
}
