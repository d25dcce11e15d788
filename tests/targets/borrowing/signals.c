/*
 * Takes a storm of numbered real-time signals from a child, on an alternate stack, and fails if one is lost, doubled
 * or out of order. After a SIGUSR1 it says "alive" once more of them have come.
 */
#include "common.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { MOST_IN_FLIGHT = 64 };

static atomic_int *received;
static atomic_bool asked;
static char alternate_stack[1 << 16];

static void receive(int signal, siginfo_t *details, void *context)
{
    (void)signal, (void)context;
    char local;
    REQUIRE((size_t)(&local - alternate_stack) < sizeof alternate_stack);
    REQUIRE(details->si_value.sival_int == atomic_fetch_add(received, 1));
}

static void ask(int signal)
{
    asked = signal;
}

static void send_forever(pid_t receiver)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (unsigned sent = 0; getppid() == receiver; usleep(20))
        while (sent - (unsigned)*received < MOST_IN_FLIGHT &&
               sigqueue(receiver, SIGRTMIN, (union sigval){.sival_int = (int)sent}) == 0)
            sent++;
    _exit(0);
}

int main(void)
{
    received = mmap(NULL, sizeof *received, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = sizeof alternate_stack}, NULL);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = receive, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    signal(SIGUSR1, ask);
    pid_t self = getpid();
    if (!fork())
        send_forever(self);
    say("ready");
    for (;;) {
        if (!atomic_exchange(&asked, false))
            continue;
        for (int before = *received; (unsigned)*received - (unsigned)before <= MOST_IN_FLIGHT;)
            ;
        say("alive");
    }
}
