#include "inject/process.h"

#include <signal.h>

enum { UNLOCKED, LOCKED, CONTENDED };

/* No real mask blocks SIGKILL. */
#define MASK_IS_UNCHANGED UINT64_MAX

struct process_page process_page;
_Atomic bool process_is_confined, process_may_share_memory;
static uint64_t latest_generation;

bool process_begin_calls(void)
{
    /* Counted before the look: whoever confines the process sets the flag before it looks at the count. */
    process_page.threads_in_calls++;
    if (!process_is_confined)
        return true;
    process_end_calls();
    return false;
}

void process_end_calls(void)
{
    process_page.threads_in_calls--;
}

static bool try_to_lock(void)
{
    return atomic_compare_exchange_strong(&process_page.lock, &(uint32_t){UNLOCKED}, LOCKED);
}

uint64_t process_block_signals(void)
{
    uint64_t all = UINT64_MAX, mask = 0;
    if (!process_begin_calls())
        return MASK_IS_UNCHANGED;
    SYSCALL(SYS_rt_sigprocmask, SIG_BLOCK, &all, &mask, sizeof mask);
    return mask;
}

void process_restore_signals(uint64_t signal_mask)
{
    if (signal_mask == MASK_IS_UNCHANGED)
        return;
    SYSCALL(SYS_rt_sigprocmask, SIG_SETMASK, &signal_mask, NULL, sizeof signal_mask);
    process_end_calls();
}

uint64_t process_lock(void)
{
    uint64_t mask = process_block_signals();
    if (mask == MASK_IS_UNCHANGED) {
        /* The hooks are off by now, so no signal handler comes here, and only a few threads that were on their way. */
        while (!try_to_lock()) {
        }
        return mask;
    }
    /* The timeout is short because a holder in a confined process wakes no one. */
    if (!try_to_lock())
        while (atomic_exchange(&process_page.lock, CONTENDED) != UNLOCKED)
            futex_wait(&process_page.lock, CONTENDED, NS_PER_SECOND / 10);
    return mask;
}

void process_unlock(uint64_t signal_mask)
{
    bool is_contended = atomic_exchange(&process_page.lock, UNLOCKED) == CONTENDED;
    if (is_contended && signal_mask != MASK_IS_UNCHANGED)
        futex_wake(&process_page.lock, 1);
    process_restore_signals(signal_mask);
}

bool process_is_locked(void)
{
    return process_page.lock != UNLOCKED;
}

void process_start_generation(void)
{
    process_page.generation = ++latest_generation;
}

void process_renew_generation(void)
{
    /* A thread without the lock may be setting it to 0, and that must stay. */
    uint64_t current = process_page.generation;
    if (current)
        atomic_compare_exchange_strong(&process_page.generation, &current, ++latest_generation);
}
