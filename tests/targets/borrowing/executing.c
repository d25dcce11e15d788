/*
 * A program of two threads that executes itself every few milliseconds, and fails if an exec takes seconds. It answers
 * a line with "alive".
 */
#include "common.h"

#include <poll.h>
#include <time.h>

enum { LONGEST_EXEC_SECONDS = 10 };

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

int main(int argc, char **argv)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (argc == 1)
        say("ready");
    else
        REQUIRE(now.tv_sec - strtol(argv[1], NULL, 10) < LONGEST_EXEC_SECONDS);
    start_thread(idle, NULL);
    struct timespec life = {0, now.tv_nsec % 1000 * 10000};
    if (ppoll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, &life, NULL) > 0) {
        REQUIRE(hear());
        say("alive");
    }
    char start[32];
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(start, sizeof start, "%ld", now.tv_sec);
    REQUIRE(execl(argv[0], argv[0], start, NULL) == 0);
}
