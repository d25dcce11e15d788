/*
 * transfers MODE: the only thread repeats one large transfer, and fails on a short count. A child checks or supplies
 * the bytes. After a SIGUSR1 the program makes another transfer and says "alive".
 */
#include "common.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 4 << 20, PIECE = 1 << 16, PARTS = 4, LOW_WATER = 3 * PIECE };

static unsigned char pattern[SIZE], buffer[SIZE];
static int source, copy, device, ends[2];

static struct iovec *in_parts(unsigned char *bytes)
{
    static struct iovec parts[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        parts[i] = (struct iovec){bytes + i * (SIZE / PARTS), SIZE / PARTS};
    return parts;
}

static void with_sendfile(void)
{
    REQUIRE(lseek(copy, 0, SEEK_SET) == 0 && sendfile(copy, source, &(off_t){0}, SIZE) == SIZE);
}

static void with_copy_file_range(void)
{
    REQUIRE(copy_file_range(source, &(off_t){0}, copy, &(off_t){0}, SIZE, 0) == SIZE);
}

static void with_getrandom(void)
{
    REQUIRE(getrandom(buffer, SIZE, 0) == SIZE);
}

static void with_read(void)
{
    REQUIRE(read(device, buffer, SIZE) == SIZE);
}

static void with_readv(void)
{
    REQUIRE(readv(device, in_parts(buffer), PARTS) == SIZE);
}

static void with_write(void)
{
    REQUIRE(write(ends[1], pattern, SIZE) == SIZE);
}

static void with_writev(void)
{
    REQUIRE(writev(ends[1], in_parts(pattern), PARTS) == SIZE);
}

static void with_sendmsg(void)
{
    REQUIRE(sendmsg(ends[1], &(struct msghdr){.msg_iov = in_parts(pattern), .msg_iovlen = PARTS}, 0) == SIZE);
}

static void with_sendfile_to_socket(void)
{
    REQUIRE(sendfile(ends[1], source, &(off_t){0}, SIZE) == SIZE);
}

static void with_waitall(void)
{
    REQUIRE(recv(ends[1], buffer, SIZE, MSG_WAITALL) == SIZE && memcmp(buffer, pattern, SIZE) == 0);
}

static void with_low_water(void)
{
    REQUIRE(setsockopt(ends[1], SOL_SOCKET, SO_RCVLOWAT, &(int){LOW_WATER}, sizeof(int)) == 0);
    REQUIRE(read(ends[1], buffer, SIZE) >= LOW_WATER);
}

static const struct mode modes[] = {
    {"sendfile", with_sendfile},
    {"copy_file_range", with_copy_file_range},
    {"getrandom", with_getrandom},
    {"urandom", with_read},
    {"readv-zero", with_readv},
    {"pipe", with_write},
    {"socket", with_write},
    {"writev", with_writev},
    {"sendmsg", with_sendmsg},
    {"sendfile-socket", with_sendfile_to_socket},
    {"waitall", with_waitall},
    {"low-water", with_low_water},
    {0},
};

/* It is slow, so that the other end waits with part of its data moved. It ends when that end is closed. */
static void be_peer(bool supplies)
{
    close(ends[1]);
    for (size_t at = 0;; usleep(200)) {
        size_t size = SIZE - at < PIECE ? SIZE - at : PIECE;
        ssize_t count = supplies ? write(ends[0], pattern + at, size) : read(ends[0], buffer, size);
        if (count <= 0)
            _exit(0);
        REQUIRE(supplies || memcmp(buffer, pattern + at, (size_t)count) == 0);
        at = (at + (size_t)count) % SIZE;
    }
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    const struct mode *mode = find_mode(modes, argv[1]);
    for (size_t i = 0; i < SIZE; i++)
        pattern[i] = (unsigned char)(i % 251);
    source = memfd_create("source", 0);
    copy = memfd_create("copy", 0);
    device = open(mode->run == with_read ? "/dev/urandom" : "/dev/zero", O_RDONLY);
    REQUIRE(write(source, pattern, SIZE) == SIZE);
    REQUIRE((strcmp(mode->name, "pipe") == 0 ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) == 0);
    if (!fork())
        be_peer(mode->run == with_waitall || mode->run == with_low_water);

    /* A handler would cut a transfer short by right. */
    sigset_t question;
    sigemptyset(&question);
    sigaddset(&question, SIGUSR1);
    sigprocmask(SIG_BLOCK, &question, NULL);
    int questions = signalfd(-1, &question, SFD_NONBLOCK);
    say("ready");
    for (;;) {
        bool is_asked = read(questions, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0;
        mode->run();
        if (is_asked)
            say("alive");
    }
}
