#include "inject/threads.h"

#include "inject/modules.h"
#include "inject/session.h"

#include <sys/prctl.h>

enum {
    /* How many states a new thread tries for an owner that has ended, before it takes a fresh one. */
    REUSE_ATTEMPTS = 4,
    MAX_SIGNAL_NESTING = 4,
};

#define STALE_GENERATION UINT64_MAX

__thread struct thread_state *current_thread __attribute__((tls_model("initial-exec")));
static struct thread_state ignored_thread = {.is_busy = true};
static struct thread_state *_Atomic threads;
static struct thread_state *last_tried;
static uint32_t thread_count;
static struct library_pool states, unwinders;

void thread_ignore_self(void)
{
    current_thread = &ignored_thread;
}

/* A state from before a fork is never reused: the thread that forked lives on under another id. */
static bool is_abandoned(const struct thread_state *thread)
{
    return thread->pid == session.pid && SYSCALL(SYS_tgkill, thread->pid, thread->tid, 0) == -ESRCH;
}

static void take_ownership(struct thread_state *thread)
{
    thread->pid = session.pid;
    /* A vfork child borrows its parent thread's state, and that must not look abandoned when the child has gone. */
    thread->tid = SYSCALL(SYS_getpid) == session.pid ? (uint32_t)SYSCALL(SYS_gettid) : session.pid;
}

static struct thread_state *add_state(void)
{
    struct thread_state *thread = pool_take(&states, sizeof *thread);
    if (!thread) {
        session_give_up(CHANNEL_OUT_OF_MEMORY);
        return NULL;
    }
    thread->slot = thread_count++;
    thread->next = threads;
    threads = thread;
    return thread;
}

static struct thread_state *claim_state(void)
{
    struct thread_state *thread = NULL;
    /* Threads beyond the limit come here with every event, so all states are searched only on reaching it. */
    static bool is_full;
    bool tries_all = thread_count <= REUSE_ATTEMPTS || (thread_count == MAX_THREADS && !is_full);
    uint32_t attempts = tries_all ? thread_count : REUSE_ATTEMPTS;
    while (!thread && attempts--) {
        last_tried = last_tried && last_tried->next ? last_tried->next : threads;
        thread = last_tried && is_abandoned(last_tried) ? last_tried : NULL;
    }
    is_full = !thread && thread_count == MAX_THREADS;
    if (is_full || (!thread && !(thread = add_state())))
        return NULL;
    thread->is_busy = false;
    thread->generation = STALE_GENERATION;
    thread->for_signals = NULL;
    take_ownership(thread);
    return thread;
}

static bool join_session(struct thread_state *thread)
{
    unwinder_deinit(&thread->unwinder);
    void *pages = pool_take(&unwinders, unwinder_memory_size(session.settings.depth));
    if (!pages)
        return false;
    unwinder_init(&thread->unwinder, pages, session.settings.depth, modules_find);
    pool_describe(&states, &session.channel->own_memory.ranges[OWN_THREAD_STATES]);
    pool_describe(&unwinders, &session.channel->own_memory.ranges[OWN_UNWINDERS]);
    if (!buffer_init(&thread->buffer, session.writer, thread->slot, &session.settings))
        return false;
    thread->session_id = session.id;
    thread->sample_interval = 0;
    thread->sampler = (struct sampler){.random = monotonic_ns() ^ (uint64_t)thread->tid << 40};
    return true;
}

static bool refresh(struct thread_state *thread, bool is_new)
{
    if (thread->pid != session.pid) {
        take_ownership(thread);
        is_new = true;
    }
    bool is_joining = thread->session_id != session.id;
    is_new |= is_joining;
    if (is_new && !clock_is_readable()) {
        session_give_up(CHANNEL_WITHOUT_CLOCK);
        return false;
    }
    if (is_joining && !join_session(thread)) {
        session_give_up(CHANNEL_OUT_OF_MEMORY);
        return false;
    }
    buffer_recover(&thread->buffer);
    if (is_new)
        unwinder_adopt(&thread->unwinder, thread->tid == thread->pid ? libc_first_stack_top() : libc_thread_stack_top(),
                       libc_first_stack_top());
    unwinder_forget_stack(&thread->unwinder);
    return true;
}

static bool send_name(struct thread_state *thread)
{
    uint64_t *out = buffer_reserve(&thread->buffer, 1 + words_for(THREAD_NAME_SIZE));
    if (!out)
        return false;
    out[0] = record_word(RECORD_THREAD, 0, thread->tid);
    out[1] = out[2] = 0;
    SYSCALL(SYS_prctl, PR_GET_NAME, out + 1);
    buffer_publish(&thread->buffer, out + 1 + words_for(THREAD_NAME_SIZE));
    return true;
}

/* Makes the state at `*place`, or the first free one behind it, busy and up to date. */
static struct thread_state *acquire_state(struct thread_state **place, uint64_t *generation)
{
    uint64_t signals = process_lock();
    struct thread_state *thread = NULL;
    if ((*generation = process_page.generation)) {
        int nesting = 0;
        for (; *place && (*place)->is_busy; nesting++)
            place = &(*place)->for_signals;
        bool is_new = !*place;
        if (is_new && nesting <= MAX_SIGNAL_NESTING)
            *place = claim_state();
        thread = *place && ((*place)->generation == *generation || refresh(*place, is_new)) ? *place : NULL;
        if (thread)
            thread->is_busy = true;
        else if (process_page.generation)
            session.channel->lost++;
    }
    process_unlock(signals);
    return thread;
}

/*
 * The thread's state was busy. Either this is a signal handler that interrupted a hook, or an earlier handler left that
 * hook by longjmp and the state will never be given back. If the stack has no signal frame, it is the second.
 */
static void recover_interrupted(struct thread_state *nested, struct registers here)
{
    struct unwinder *unwinder = &nested->unwinder;
    unwinder_forget_stack(unwinder);
    unwinder->passed_signal_frame = false;
    unwinder_walk(unwinder, here.ip, here.sp, here.fp);
    unwinder_forget_stack(unwinder);
    if (unwinder->passed_signal_frame || unwinder->frames[1].ip == CUT_STACK_IP)
        return;
    for (struct thread_state *thread = current_thread; thread != nested; thread = thread->for_signals) {
        thread->generation = STALE_GENERATION;
        thread_leave(thread);
    }
}

/* No handler may come between the two steps. If it left by longjmp, and others did too, all states would stay busy. */
__attribute__((noinline)) static struct thread_state *acquire_behind_busy_state(uint64_t *generation)
{
    uint64_t signals = process_block_signals();
    struct thread_state *thread = acquire_state(&current_thread, generation);
    if (thread && thread != current_thread)
        recover_interrupted(thread, CALLER_REGISTERS());
    process_restore_signals(signals);
    return thread;
}

struct thread_state *thread_enter_slowly(void)
{
    if (current_thread == &ignored_thread)
        return NULL;
    session_notice_fork();
    if (!process_page.generation)
        return NULL;
    uint64_t generation;
    struct thread_state *thread = current_thread && current_thread->is_busy
                                      ? acquire_behind_busy_state(&generation)
                                      : acquire_state(&current_thread, &generation);
    if (!thread)
        return NULL;
    if (thread->generation != generation && !send_name(thread)) {
        session_notice_refusal(thread->buffer.writer);
        thread_leave(thread);
        return NULL;
    }
    thread->generation = generation;
    return thread;
}

enum memory_probe thread_probe_memory(uintptr_t address)
{
    const struct thread_state *thread = current_thread;
    if (thread && thread->generation == process_page.generation &&
        window_holds(own_stack_window(&thread->unwinder.stack), address))
        return MEMORY_IS_READABLE;
    session_notice_fork();
    if (!process_page.generation || !process_begin_calls())
        return MEMORY_IS_UNKNOWN;
    bool is_readable = address_is_readable(address);
    process_end_calls();
    return is_readable ? MEMORY_IS_READABLE : MEMORY_IS_UNREADABLE;
}

void threads_release(void)
{
    for (struct thread_state *thread = threads; thread; thread = thread->next) {
        thread->sampler.bytes_left = 0;
        if (!thread->is_busy) {
            unwinder_deinit(&thread->unwinder);
            thread->buffer.writer = NULL;
        }
    }
    pool_deinit(&unwinders);
}

bool threads_use(const struct channel_writer *writer)
{
    for (const struct thread_state *thread = threads; thread; thread = thread->next)
        if (thread->is_busy && thread->buffer.writer == writer)
            return true;
    return false;
}

static bool is_callers(const struct thread_state *thread)
{
    const struct thread_state *own = current_thread;
    while (own && own != thread)
        own = own->for_signals;
    return own != NULL;
}

bool threads_others_are_busy(void)
{
    for (const struct thread_state *thread = threads; thread; thread = thread->next)
        if (thread->is_busy && !is_callers(thread))
            return true;
    return false;
}

void threads_forget_others(void)
{
    for (struct thread_state *thread = threads; thread; thread = thread->next)
        if (!is_callers(thread))
            thread->is_busy = false;
}
