/*
 * cut_short MODE: the only thread makes a transfer that ends early for a reason of its own, and says "short" if the
 * count is what it would be without a tracer. Its input is a socket. SIGPIPE and SIGXFSZ would kill it.
 */
#include "common.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 4 << 20, LOW_WATER = 100 };

static char buffer[SIZE];
static struct iovec halves[] = {{buffer, SIZE / 2}, {buffer + SIZE / 2, SIZE / 2}};

static void expect_part(ssize_t count)
{
    REQUIRE(count > 0 && count < SIZE);
}

static void with_write(void)
{
    expect_part(write(STDIN_FILENO, buffer, SIZE));
}

static void with_writev(void)
{
    expect_part(writev(STDIN_FILENO, halves, 2));
}

static void with_send(void)
{
    expect_part(send(STDIN_FILENO, buffer, SIZE, 0));
}

static void with_sendmsg(void)
{
    expect_part(sendmsg(STDIN_FILENO, &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0));
}

static void with_waitall(void)
{
    expect_part(recv(STDIN_FILENO, buffer, SIZE, MSG_WAITALL));
}

static void with_low_water(void)
{
    struct iovec parts[] = {{buffer, LOW_WATER - 10}, halves[1]};
    REQUIRE(setsockopt(STDIN_FILENO, SOL_SOCKET, SO_RCVLOWAT, &(int){LOW_WATER}, sizeof(int)) == 0);
    REQUIRE(readv(STDIN_FILENO, parts, 2) == LOW_WATER);
}

/* Repeats the copy until there is input, so that a stop is likely to land at its end. */
static void with_size_limit(void)
{
    int source = memfd_create("source", 0), copy = memfd_create("copy", 0);
    REQUIRE(write(source, buffer, SIZE) == SIZE);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){SIZE / 2, RLIM_INFINITY}) == 0);
    say("copying");
    while (recv(STDIN_FILENO, buffer, 1, MSG_DONTWAIT) < 0)
        expect_part(copy_file_range(source, &(off_t){0}, copy, &(off_t){SIZE / 2 - 1}, SIZE, 0));
}

static const struct mode modes[] = {
    {"write", with_write},
    {"writev", with_writev},
    {"send", with_send},
    {"sendmsg", with_sendmsg},
    {"waitall", with_waitall},
    {"low-water", with_low_water},
    {"size-limit", with_size_limit},
    {0},
};

static void do_nothing(int signal)
{
    (void)signal;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    const struct mode *mode = find_mode(modes, argv[1]);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    say("ready");
    mode->run();
    say("short");
}
