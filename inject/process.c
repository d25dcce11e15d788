#include "inject/process.h"

#include <signal.h>

enum { UNLOCKED, LOCKED, CONTENDED };

struct process_page process_page;
static uint64_t latest_generation;

uint64_t process_lock(void)
{
    uint64_t all = UINT64_MAX, mask = 0;
    SYSCALL(SYS_rt_sigprocmask, SIG_BLOCK, &all, &mask, sizeof mask);
    if (!atomic_compare_exchange_strong(&process_page.lock, &(uint32_t){UNLOCKED}, LOCKED))
        while (atomic_exchange(&process_page.lock, CONTENDED) != UNLOCKED)
            futex_wait(&process_page.lock, CONTENDED, NS_PER_SECOND);
    return mask;
}

void process_unlock(uint64_t signal_mask)
{
    if (atomic_exchange(&process_page.lock, UNLOCKED) == CONTENDED)
        futex_wake(&process_page.lock, 1);
    SYSCALL(SYS_rt_sigprocmask, SIG_SETMASK, &signal_mask, NULL, sizeof signal_mask);
}

void process_start_generation(void)
{
    process_page.generation = ++latest_generation;
}

void process_renew_generation(void)
{
    if (process_page.generation)
        process_start_generation();
}
