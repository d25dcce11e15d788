#include "inject/session.h"

#include "inject/bindings.h"

enum { MAX_EXIT_WAIT_NS = 80 * NS_PER_MS };

struct target_session session;

void session_turn_off(void)
{
    process_page.generation = 0;
    bindings_route(NULL);
}

void session_give_up(enum channel_state reason)
{
    if (session.channel)
        channel_give_up(session.channel, reason);
    session_turn_off();
}

/*
 * Does without the lock, which takes system calls. The command cannot detach from a process that has entered a sandbox
 * which no hook has seen, so this is how such a process finds out that its recording has ended.
 */
static void turn_off_unless_replaced(const struct channel_writer *writer)
{
    /* Counted before the look: lifecycle_open() takes the writer away before it looks at the count. */
    process_page.threads_turning_off++;
    if (writer == session.writer) {
        process_page.generation = 0;
        /* The holder may be reading the loader's list, which is safe only while the loader's free is hooked. */
        if (process_is_locked())
            process_unlock(process_lock());
        bindings_route(NULL);
    }
    process_page.threads_turning_off--;
}

void session_notice_refusal(const struct channel_writer *writer)
{
    struct channel *channel = writer->chunks.channel;
    if (channel_is_read(channel)) {
        channel->lost++;
        return;
    }
    /* If the recorder lives after all, it must not take the silence for an idle program. */
    channel_give_up(channel, CHANNEL_ABANDONED);
    turn_off_unless_replaced(writer);
}

bool session_is_in_sharing_child(void)
{
    /* The flag saves most programs a system call that a sandbox which no hook has seen may forbid. */
    return process_may_share_memory && SYSCALL(SYS_getpid) != session.pid;
}

void session_notice_exit(void)
{
    if (!process_page.generation || !process_begin_calls())
        return;
    /* Counted before the look, so that the channel stays mapped. */
    process_page.threads_in_exit++;
    struct channel_writer *writer = session.writer;
    if (writer && !session_is_in_sharing_child()) {
        struct channel *channel = writer->chunks.channel;
        channel->exiting = true;
        /* The reader cannot measure the process's memory once it has gone. */
        channel_wait_for_count(writer, &channel->exit_seen, 1, MAX_EXIT_WAIT_NS);
    }
    process_page.threads_in_exit--;
    process_end_calls();
}

void session_warn(enum channel_warning warning)
{
    uint64_t signals = process_lock();
    if (session.channel)
        session.channel->warnings |= warning;
    process_unlock(signals);
}
