#include "attach/write/trace_output.h"

#include "attach/base/clock.h"
#include "attach/base/memory.h"
#include "attach/base/thread.h"
#include "attach/process/procfs.h"
#include "attach/write/compressor.h"

#include <bsd/sys/queue.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FLUSH_INTERVAL (250 * MILLISECOND)

enum {
    /* This much of the disk is left to others, or a fiftieth of a small one. */
    DISK_RESERVE = 256 << 20,
    /* Within this distance of a limit, the file's size is kept exact. */
    NEAR_LIMIT = 1 << 20,
};

typedef ARRAY(struct code_address) address_array;

struct output_job {
    STAILQ_ENTRY(output_job) next;
    address_array addresses;
    trace_output_task *task;
    void *context;
    size_t size;
    char text[];
};

struct trace_output {
    pthread_t thread;
    _Atomic pid_t thread_id;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, output_job) jobs; /* The first stays here while it is being done. */
    size_t queued_bytes;
    bool is_finishing;
    bool has_low_priority, is_handing_over;
    pthread_t predecessor;

    address_array new_addresses;
    struct trace_output_limits limits;
    _Atomic bool is_in_trailer;
    const char *_Atomic limit_reached;
    atomic_bool has_overflowed;
    _Atomic int error;

    /* Only the output thread uses these. */
    bool is_on_disk;
    struct compressor compressor;
    struct address_writer *addresses;
    struct fd_writer names;
    uint64_t flush_deadline; /* 0 when all is flushed. */
    uint64_t disk_limit;     /* The file size at which the disk would be nearly full. */
};

static void flush(struct trace_output *output)
{
    compressor_flush(&output->compressor);
    output->error = output->compressor.error;
    output->flush_deadline = 0;
    struct statvfs disk;
    if (output->is_on_disk && fstatvfs(output->compressor.fd, &disk) == 0 && disk.f_blocks) {
        uint64_t available = disk.f_bavail * disk.f_frsize,
                 reserve = MIN(DISK_RESERVE, disk.f_blocks * disk.f_frsize / 50);
        output->disk_limit = output->compressor.written + available - MIN(reserve, available);
    }
}

static int write_definitions(void *context, const char *text, size_t size)
{
    struct trace_output *output = context;
    return output->limit_reached ? 0 : compressor_write(&output->compressor, text, size);
}

/* Near a limit, text goes out in small pieces of whole lines, so that the file ends close to it. */
static void write_within_limits(struct trace_output *output, const char *text, size_t size)
{
    enum { PIECE = 4096 };
    for (const char *end = text + size; text < end && !output->limit_reached;) {
        uint64_t limit = MIN(output->limits.file_size, output->disk_limit);
        bool is_near = output->compressor.written + NEAR_LIMIT > limit;
        const char *line_end =
            is_near && end - text > PIECE ? memchr(text + PIECE, '\n', (size_t)(end - text) - PIECE) : NULL;
        const char *piece_end = line_end ? line_end + 1 : end;
        compressor_write(&output->compressor, text, (size_t)(piece_end - text));
        text = piece_end;
        if (is_near)
            flush(output);
        if (output->compressor.written + (output->compressor.written > PIECE ? 2 * PIECE : 0) >= limit)
            output->limit_reached =
                limit == output->limits.file_size ? "the trace reached --max-size" : "the disk is nearly full";
    }
}

static void do_job(struct trace_output *output, const struct output_job *job, size_t backlog)
{
    compressor_adapt(&output->compressor, backlog);
    for (size_t i = 0; i < job->addresses.count; i++)
        address_writer_define(output->addresses, job->addresses.items[i]);
    fd_writer_flush(&output->names);
    if (output->is_in_trailer)
        compressor_write(&output->compressor, job->text, job->size);
    else
        write_within_limits(output, job->text, job->size);
    output->error = output->compressor.error;

    if (!output->flush_deadline)
        output->flush_deadline = clock_now() + FLUSH_INTERVAL;
    if (job->task || clock_now() >= output->flush_deadline)
        flush(output);
    if (job->task)
        job->task(job->context);
}

/* The caller holds the lock. Returns false at the deadline. */
static bool wait_for_change(struct trace_output *output, uint64_t deadline)
{
    struct timespec time = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};
    return pthread_cond_clockwait(&output->changed, &output->lock, CLOCK_MONOTONIC, &time) == 0;
}

/* Returns NULL when this thread is to end. */
static struct output_job *wait_for_job(struct trace_output *output, size_t *backlog)
{
    pthread_mutex_lock(&output->lock);
    while (STAILQ_EMPTY(&output->jobs) && !output->is_handing_over && !output->is_finishing) {
        if (!output->has_low_priority)
            thread_lower_priority();
        output->has_low_priority = true;
        if (!output->flush_deadline) {
            pthread_cond_wait(&output->changed, &output->lock);
        } else if (!wait_for_change(output, output->flush_deadline)) {
            pthread_mutex_unlock(&output->lock);
            flush(output);
            pthread_mutex_lock(&output->lock);
        }
    }
    struct output_job *job = output->is_handing_over ? NULL : STAILQ_FIRST(&output->jobs);
    *backlog = output->queued_bytes;
    pthread_mutex_unlock(&output->lock);
    return job;
}

static void *run(void *context)
{
    struct trace_output *output = context;
    output->thread_id = gettid();
    flush(output);
    size_t backlog;
    for (struct output_job *job; (job = wait_for_job(output, &backlog));) {
        do_job(output, job, backlog);
        pthread_mutex_lock(&output->lock);
        STAILQ_REMOVE_HEAD(&output->jobs, next);
        output->queued_bytes -= job->size;
        pthread_cond_broadcast(&output->changed);
        pthread_mutex_unlock(&output->lock);
        free(job->addresses.items);
        free(job);
    }
    return NULL;
}

static void *take_over(void *context)
{
    struct trace_output *output = context;
    pthread_join(output->predecessor, NULL);
    pthread_mutex_lock(&output->lock);
    output->is_handing_over = false;
    pthread_mutex_unlock(&output->lock);
    return run(output);
}

/*
 * The thread runs at a low priority while it keeps up. Once it is far behind the caller may soon have to wait for it,
 * so it needs its full share of a busy machine. Only root can raise a priority, hence a new thread takes its place.
 */
static void raise_priority(struct trace_output *output)
{
    pthread_t successor;
    output->predecessor = output->thread;
    if (thread_start(&successor, THREAD_STACK_FOR_NAMES, take_over, output) != 0)
        return;
    output->thread = successor;
    output->has_low_priority = false;
    output->is_handing_over = true;
}

struct trace_output *trace_output_create(const struct trace_file *file, struct trace_output_limits limits)
{
    struct trace_output *output = xcalloc(1, sizeof *output);
    pthread_mutex_init(&output->lock, NULL);
    pthread_cond_init(&output->changed, NULL);
    STAILQ_INIT(&output->jobs);
    output->limits = limits;
    output->is_on_disk = file->is_regular;
    output->disk_limit = UINT64_MAX;
    compressor_init(&output->compressor, file);
    fd_writer_init(&output->names, write_definitions, output);
    output->addresses = address_writer_create(&output->names);
    if (thread_start(&output->thread, THREAD_STACK_FOR_NAMES, run, output) != 0)
        out_of_memory();
    return output;
}

int trace_output_finish(struct trace_output *output)
{
    pthread_mutex_lock(&output->lock);
    output->is_finishing = true;
    pthread_cond_broadcast(&output->changed);
    pthread_mutex_unlock(&output->lock);
    pthread_join(output->thread, NULL);
    compressor_finish(&output->compressor);
    return output->compressor.error;
}

void trace_output_destroy(struct trace_output *output)
{
    compressor_deinit(&output->compressor);
    address_writer_destroy(output->addresses);
    free(output->new_addresses.items);
    free(output);
}

void trace_output_add_address(struct trace_output *output, struct code_address address)
{
    ARRAY_PUSH(&output->new_addresses, address);
}

/* Whether the thread sleeps in a write. One that works or waits for a processor has the state R. */
static bool is_blocked_by_file(const struct trace_output *output)
{
    char path[64];
    struct task_stat stat;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", output->thread_id);
    return output->compressor.is_writing && !(procfs_read_stat(AT_FDCWD, path, &stat) && stat.state == 'R');
}

/*
 * With the queue three quarters full, the caller waits for as long as the thread is short of processor time, which
 * keeps the trace whole. It never waits for the file. Then the queue goes on filling, and at its limit the trace ends.
 */
static void wait_for_room(struct trace_output *output)
{
    while (output->queued_bytes > output->limits.queue_size / 4 * 3 && !output->has_overflowed) {
        if (is_blocked_by_file(output)) {
            output->has_overflowed = output->queued_bytes > output->limits.queue_size && !output->is_in_trailer;
            return;
        }
        wait_for_change(output, clock_now() + MILLISECOND);
    }
}

static void queue(struct trace_output *output, const char *text, size_t size, trace_output_task *task, void *context)
{
    struct output_job *job = xreallocarray(NULL, 1, sizeof *job + size);
    *job = (struct output_job){.addresses = output->new_addresses, .task = task, .context = context, .size = size};
    memcpy(job->text, text, size);
    output->new_addresses = (address_array){0};
    pthread_mutex_lock(&output->lock);
    if (output->has_low_priority && output->queued_bytes > output->limits.queue_size / 4)
        raise_priority(output);
    if (size)
        wait_for_room(output);
    STAILQ_INSERT_TAIL(&output->jobs, job, next);
    output->queued_bytes += size;
    pthread_cond_broadcast(&output->changed);
    pthread_mutex_unlock(&output->lock);
}

int trace_output_deliver(void *output, const char *text, size_t size)
{
    queue(output, text, size, NULL, NULL);
    return 0;
}

void trace_output_then(struct trace_output *output, trace_output_task *task, void *context)
{
    queue(output, "", 0, task, context);
}

void trace_output_begin_trailer(struct trace_output *output)
{
    pthread_mutex_lock(&output->lock);
    while (!STAILQ_EMPTY(&output->jobs))
        pthread_cond_wait(&output->changed, &output->lock);
    output->is_in_trailer = true;
    pthread_mutex_unlock(&output->lock);
}

const char *trace_output_limit_reached(const struct trace_output *output)
{
    const char *limit = output->limit_reached;
    return limit || !output->has_overflowed ? limit : "the output is too slow, and would have held up the process";
}

int trace_output_error(const struct trace_output *output)
{
    return output->error;
}

uint64_t trace_output_file_size(const struct trace_output *output)
{
    return output->compressor.written;
}
