#include "attach/base/mapping_guard.h"

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

static struct sigaction previous_action;
static size_t page_size;
static _Thread_local volatile sig_atomic_t is_guarded, has_faulted;
static _Thread_local sigset_t previous_mask;

static void handle_fault(int signal, siginfo_t *details, void *context)
{
    (void)context;
    char *page = (char *)details->si_addr - (uintptr_t)details->si_addr % page_size;
    if (is_guarded && details->si_code == BUS_ADRERR &&
        mmap(page, page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
        has_faulted = true;
        return;
    }
    sigaction(signal, &previous_action, NULL);
    raise(signal);
}

static void install_handler(void)
{
    page_size = (size_t)sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = handle_fault, .sa_flags = SA_SIGINFO}, &previous_action);
}

void mapping_guard_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    /* A fault whose signal is blocked kills, whatever the handler. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &signals, &previous_mask);
    has_faulted = false;
    is_guarded = true;
}

bool mapping_guard_end(void)
{
    is_guarded = false;
    if (sigismember(&previous_mask, SIGBUS))
        pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
    return !has_faulted;
}
