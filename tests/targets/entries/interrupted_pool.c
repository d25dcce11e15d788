/* A pool frees blocks of malloc's, while a signal handler on another stack keeps calling a second pool. */
#include "tests/targets/hooking/common.h"

#include <signal.h>
#include <sys/time.h>

enum { SIGNALS = 40000, INTERVAL_US = 20 };

static volatile sig_atomic_t signals;

FRAME void *take(size_t size)
{
    static char piece[64];
    return KEEP(size) <= sizeof piece ? KEEP(&piece[0]) : NULL;
}

FRAME void give_back(void *block)
{
    free(KEEP(malloc(16)));
    KEEP(block);
}

static void handle(int number)
{
    (void)number;
    KEEP(take(8));
    /* On a slow machine the handler may leave the loop no time to do it. */
    if (++signals == SIGNALS)
        REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
}

static void run_under_signals(void)
{
    signals = 0;
    REQUIRE(setitimer(ITIMER_REAL, &(struct itimerval){{0, INTERVAL_US}, {0, INTERVAL_US}}, NULL) == 0);
    while (signals < SIGNALS)
        give_back(NULL);
}

int main(void)
{
    static char stack[1 << 16];
    REQUIRE(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    REQUIRE(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK | SA_RESTART}, NULL) ==
            0);
    return serve(run_under_signals);
}
