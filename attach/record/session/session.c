#include "attach/record/session/session.h"

#include "attach/base/clock.h"
#include "attach/base/remark.h"
#include "attach/base/thread.h"
#include "attach/record/common/channel_file.h"
#include "attach/record/common/messages.h"
#include "attach/record/session/connection.h"
#include "attach/record/session/late_modules.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CHECK_INTERVAL (5 * MILLISECOND)

struct session {
    const struct session_context *context;
    struct session_setup setup;
    pthread_t thread;
    bool has_thread;
    _Atomic enum session_phase phase;
    atomic_bool is_stopping, has_execed;
    _Atomic size_t unwritten_marks, large_children;
    sem_t may_close;
    size_t missed_descendants;

    pthread_mutex_t lock; /* Guards these three. */
    struct ending requested_ending;
    ARRAY(char *) marks;
    struct trace_progress progress;

    struct connection connection;
    struct memory_lines memory_lines;
    char *warnings;
    struct session_outcome outcome;
    FILE *remarks;
    size_t remarks_size;
};

static void enter_phase(struct session *session, enum session_phase phase)
{
    session->phase = phase;
    eventfd_write(session->context->changes, 1);
}

/* Returns whether it did. */
static bool warn_of_children(struct session *session, struct live_trace *trace)
{
    bool has_had_children = session->connection.channel->has_forked || session->memory_lines.children.has_seen_children;
    if (session->context->options->settings.children || !has_had_children)
        return false;
    live_trace_warn(trace, WARNING_CHILDREN, MESSAGE_CHILDREN_NOT_RECORDED);
    return true;
}

static void notice_written_mark(void *context)
{
    struct session *session = context;
    session->unwritten_marks--;
    eventfd_write(session->context->changes, 1);
}

/* Returns the ending that was asked for, if any. */
static struct ending serve_requests(struct session *session, struct live_trace *trace)
{
    pthread_mutex_lock(&session->lock);
    __typeof__(session->marks) marks = session->marks;
    session->marks = (__typeof__(marks)){0};
    session->progress = live_trace_progress(trace);
    struct ending ending = session->requested_ending;
    pthread_mutex_unlock(&session->lock);
    for (size_t i = 0; i < marks.count; i++) {
        live_trace_mark(trace, marks.items[i], notice_written_mark, session);
        free(marks.items[i]);
    }
    free(marks.items);
    return ending;
}

static struct ending observe_ending(struct session *session, struct ending otherwise)
{
    enum process_state state = process_state(&session->setup.process);
    if (state == PROCESS_EXITED && session->has_execed)
        state = PROCESS_EXECED;
    session->outcome.has_execed = state == PROCESS_EXECED;
    if (state == PROCESS_RUNNING)
        return otherwise;
    return (struct ending){state == PROCESS_EXECED                ? END_EXEC
                           : session->connection.channel->exiting ? END_EXITED
                                                                  : END_DIED,
                           NULL};
}

/* Takes the note, which may be NULL. */
static void write_note(struct live_trace *trace, char *note)
{
    if (note)
        live_trace_warn(trace, WARNING_NOTE, note);
    free(note);
}

static struct ending trace_until_end(struct session *session, struct live_trace *trace)
{
    struct ending ending = {0};
    struct late_modules late = {&session->connection.coverage, .request = &session->context->options->hooks};
    for (uint64_t next_check = 0; ending.reason == END_STILL_RECORDING;) {
        ending = live_trace_step(trace);
        if (ending.reason == END_STILL_RECORDING && (clock_now() >= next_check || session->is_stopping)) {
            next_check = clock_now() + CHECK_INTERVAL;
            ending = observe_ending(session, serve_requests(session, trace));
            write_note(trace, late_modules_poll(&late));
        }
    }
    ending = live_trace_stop(trace, ending);
    write_note(trace, late_modules_finish(&late));
    return ending;
}

static void restore_process(struct session *session)
{
    const struct session_setup *setup = &session->setup;
    struct error error;
    struct injection_options options = session->context->options->injection;
    /* The user vouched only for the filters that the process had at the start. */
    options.ignore_seccomp &= !session->connection.channel->has_new_filter;
    session->outcome.is_restored = session->outcome.has_execed || injection_stop(&setup->process, &options, &error);
    if (!session->outcome.is_restored)
        message_not_restored(session->remarks, &setup->process, &error);
}

static void explain_ending(const struct session *session, struct ending ending)
{
    const struct process *process = &session->setup.process;
    if (session->outcome.has_execed && !session->context->options->settings.children)
        message_ran_another_program(session->remarks, process);
    else if (ending.reason == END_DIED)
        message_died(session->remarks, process);
}

static void warn_of_missed_descendants(struct session *session, struct live_trace *trace)
{
    enter_phase(session, SESSION_AWAITING_CLOSE);
    TEMP_FAILURE_RETRY(sem_wait(&session->may_close));
    char *text = session->missed_descendants ? message_missed_descendants(session->missed_descendants) : NULL;
    if (text)
        live_trace_warn(trace, WARNING_DESCENDANTS, text);
    free(text);
}

static void record(struct session *session)
{
    struct session_setup *setup = &session->setup;
    const struct session_context *context = session->context;
    const struct inventory *inventory = &session->connection.coverage.inventory;
    session->memory_lines.has_other_allocator = inventory->has_other_allocator;
    session->memory_lines.set_up_bytes = setup->is_from_start ? inventory->set_up_bytes : 0;
    struct live_trace *trace = live_trace_begin(&(struct live_trace_setup){
        .options = context->options,
        .process = &setup->process,
        .file = &setup->file,
        .start_decision = context->start_decision,
        .channel = session->connection.channel,
        .symbols = context->symbols,
        .clock = session->connection.clock,
        .queue_size = context->queue_size,
        .attached = !setup->is_from_start,
        .remarks = session->remarks,
        .earlier_marks = setup->earlier_marks,
        .earlier_mark_count = setup->earlier_mark_count,
        .memory_lines = &session->memory_lines,
    });
    if (inventory->unseen)
        live_trace_warn(trace, WARNING_ALLOCATOR, inventory->unseen);
    if (inventory->may_have_inlined_rust)
        live_trace_warn(trace, WARNING_INLINING, INLINED_RUST_NOTE);
    if (inventory->note)
        live_trace_warn(trace, WARNING_NOTE, inventory->note);
    bool has_warned_of_children = warn_of_children(session, trace);
    fflush(session->remarks);
    session->warnings = xstrdup(session->outcome.remarks);
    enter_phase(session, SESSION_LIVE);

    struct ending ending = trace_until_end(session, trace);
    enter_phase(session, SESSION_RESTORING);
    if (!has_warned_of_children)
        warn_of_children(session, trace);
    restore_process(session);
    explain_ending(session, ending);
    if (session->context->options->settings.children)
        warn_of_missed_descendants(session, trace);
    enter_phase(session, SESSION_CLOSING);
    session->outcome.is_whole = live_trace_finish(trace, ending);
}

/* `error` says why the session never was live, or is NULL. */
static void end(struct session *session, struct error *error)
{
    if (error) {
        process_add_context(&session->setup.process, "cannot attach to", error);
        remark_error(session->remarks, error);
    }
    session->outcome.listener = session->connection.listener;
    connection_close(&session->connection);
    trace_file_close(&session->setup.file);
    enter_phase(session, error ? SESSION_FAILED : SESSION_ENDED);
}

static void *run(void *context)
{
    struct session *session = context;
    struct error error;
    memory_lines_init(&session->memory_lines, &session->setup.process,
                      session->context->options->settings.children ? &session->large_children : NULL);
    session->connection =
        (struct connection){session->context, &session->setup, &session->memory_lines, .cancel = &session->is_stopping};
    bool is_connected = connection_open(&session->connection, &error);
    if (is_connected)
        record(session);
    memory_lines_deinit(&session->memory_lines);
    end(session, is_connected ? NULL : &error);
    return NULL;
}

struct session *session_start(const struct session_context *context, const struct session_setup *setup)
{
    struct session *session = xcalloc(1, sizeof *session);
    session->context = context;
    session->setup = *setup;
    const char **marks = xcalloc(setup->earlier_mark_count, sizeof *marks);
    for (size_t i = 0; i < setup->earlier_mark_count; i++)
        marks[i] = setup->earlier_marks[i];
    session->setup.earlier_marks = marks;
    sem_init(&session->may_close, 0, 0);
    pthread_mutex_init(&session->lock, NULL);
    session->remarks = xchecked(open_memstream(&session->outcome.remarks, &session->remarks_size));
    session->has_thread = thread_start(&session->thread, THREAD_STACK, run, session) == 0;
    if (!session->has_thread) {
        struct error error;
        error_set(&error, MESSAGE_NO_THREAD);
        if (setup->offered_channel >= 0)
            channel_file_answer(setup->offered_channel, false);
        close(setup->offered_channel);
        end(session, &error);
    }
    return session;
}

enum session_phase session_phase(const struct session *session)
{
    return session->phase;
}

const struct process *session_process(const struct session *session)
{
    return &session->setup.process;
}

const char *session_warnings(const struct session *session)
{
    return session->warnings;
}

struct trace_progress session_progress(struct session *session)
{
    pthread_mutex_lock(&session->lock);
    struct trace_progress progress = session->progress;
    pthread_mutex_unlock(&session->lock);
    progress.pause_us = session->phase == SESSION_STARTING ? 0 : session->connection.pause_us;
    return progress;
}

size_t session_large_children(const struct session *session)
{
    return session->large_children;
}

void session_close(struct session *session, size_t missed_descendants)
{
    session->missed_descendants = missed_descendants;
    session->phase = SESSION_CLOSING;
    sem_post(&session->may_close);
}

void session_stop(struct session *session, struct ending ending)
{
    pthread_mutex_lock(&session->lock);
    if (session->requested_ending.reason == END_STILL_RECORDING)
        session->requested_ending = ending;
    pthread_mutex_unlock(&session->lock);
    session->is_stopping = true;
}

void session_notice_exec(struct session *session)
{
    session->has_execed = true;
}

void session_mark(struct session *session, const char *label)
{
    session->unwritten_marks++;
    pthread_mutex_lock(&session->lock);
    ARRAY_PUSH(&session->marks, xstrdup(label));
    pthread_mutex_unlock(&session->lock);
}

bool session_has_unwritten_marks(const struct session *session)
{
    return session->unwritten_marks;
}

struct session_outcome session_destroy(struct session *session)
{
    if (session->has_thread)
        pthread_join(session->thread, NULL);
    fclose(session->remarks);
    struct session_outcome outcome = session->outcome;
    for (size_t i = 0; i < session->marks.count; i++)
        free(session->marks.items[i]);
    free(session->marks.items);
    free(session->warnings);
    free((void *)session->setup.earlier_marks);
    process_close(&session->setup.process);
    free(session);
    return outcome;
}
