#include "attach/write/scribe.h"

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

struct job {
    STAILQ_ENTRY(job) next;
    address_array addresses;
    scribe_task *task;
    void *context;
    size_t size;
    char text[];
};

struct scribe {
    pthread_t thread;
    _Atomic pid_t thread_id;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, job) jobs; /* The first stays here while it is being done. */
    size_t queued_bytes;
    bool is_finishing;

    address_array new_addresses;
    struct scribe_limits limits;
    _Atomic bool is_in_trailer;
    const char *_Atomic limit_reached;
    atomic_bool has_overflowed;
    _Atomic int error;

    /* Only the scribe's thread uses these. */
    bool is_on_disk;
    struct compressor compressor;
    struct namer *namer;
    struct fd_writer names;
    uint64_t flush_deadline; /* 0 when all is flushed. */
    uint64_t disk_limit;     /* The file size at which the disk would be nearly full. */
};

static void flush(struct scribe *scribe)
{
    compressor_flush(&scribe->compressor);
    scribe->error = scribe->compressor.error;
    scribe->flush_deadline = 0;
    struct statvfs disk;
    if (scribe->is_on_disk && fstatvfs(scribe->compressor.fd, &disk) == 0 && disk.f_blocks) {
        uint64_t available = disk.f_bavail * disk.f_frsize,
                 reserve = MIN(DISK_RESERVE, disk.f_blocks * disk.f_frsize / 50);
        scribe->disk_limit = scribe->compressor.written + available - MIN(reserve, available);
    }
}

static int write_definitions(void *context, const char *text, size_t size)
{
    struct scribe *scribe = context;
    return scribe->limit_reached ? 0 : compressor_write(&scribe->compressor, text, size);
}

/* Near a limit, text goes out in small pieces of whole lines, so that the file ends close to it. */
static void write_within_limits(struct scribe *scribe, const char *text, size_t size)
{
    enum { PIECE = 4096 };
    for (const char *end = text + size; text < end && !scribe->limit_reached;) {
        uint64_t limit = MIN(scribe->limits.file_size, scribe->disk_limit);
        bool is_near = scribe->compressor.written + NEAR_LIMIT > limit;
        const char *line_end =
            is_near && end - text > PIECE ? memchr(text + PIECE, '\n', (size_t)(end - text) - PIECE) : NULL;
        const char *piece_end = line_end ? line_end + 1 : end;
        compressor_write(&scribe->compressor, text, (size_t)(piece_end - text));
        text = piece_end;
        if (is_near)
            flush(scribe);
        if (scribe->compressor.written + (scribe->compressor.written > PIECE ? 2 * PIECE : 0) >= limit)
            scribe->limit_reached =
                limit == scribe->limits.file_size ? "the trace reached --max-size" : "the disk is nearly full";
    }
}

static void do_job(struct scribe *scribe, const struct job *job, size_t backlog)
{
    compressor_adapt(&scribe->compressor, backlog);
    for (size_t i = 0; i < job->addresses.count; i++)
        namer_define(scribe->namer, job->addresses.items[i]);
    fd_writer_flush(&scribe->names);
    if (scribe->is_in_trailer)
        compressor_write(&scribe->compressor, job->text, job->size);
    else
        write_within_limits(scribe, job->text, job->size);
    scribe->error = scribe->compressor.error;

    if (!scribe->flush_deadline)
        scribe->flush_deadline = clock_now() + FLUSH_INTERVAL;
    if (job->task || clock_now() >= scribe->flush_deadline)
        flush(scribe);
    if (job->task)
        job->task(job->context);
}

/* The caller holds the lock. Returns false at the deadline. */
static bool wait_for_change(struct scribe *scribe, uint64_t deadline)
{
    struct timespec time = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)};
    return pthread_cond_clockwait(&scribe->changed, &scribe->lock, CLOCK_MONOTONIC, &time) == 0;
}

/* Returns NULL at the end. */
static struct job *wait_for_job(struct scribe *scribe, size_t *backlog)
{
    pthread_mutex_lock(&scribe->lock);
    while (STAILQ_EMPTY(&scribe->jobs) && !scribe->is_finishing) {
        if (!scribe->flush_deadline) {
            pthread_cond_wait(&scribe->changed, &scribe->lock);
        } else if (!wait_for_change(scribe, scribe->flush_deadline)) {
            pthread_mutex_unlock(&scribe->lock);
            flush(scribe);
            pthread_mutex_lock(&scribe->lock);
        }
    }
    struct job *job = STAILQ_FIRST(&scribe->jobs);
    *backlog = scribe->queued_bytes;
    pthread_mutex_unlock(&scribe->lock);
    return job;
}

static void *run(void *context)
{
    struct scribe *scribe = context;
    scribe->thread_id = gettid();
    thread_lower_priority();
    flush(scribe);
    size_t backlog;
    for (struct job *job; (job = wait_for_job(scribe, &backlog));) {
        do_job(scribe, job, backlog);
        pthread_mutex_lock(&scribe->lock);
        STAILQ_REMOVE_HEAD(&scribe->jobs, next);
        scribe->queued_bytes -= job->size;
        pthread_cond_broadcast(&scribe->changed);
        pthread_mutex_unlock(&scribe->lock);
        free(job->addresses.items);
        free(job);
    }
    compressor_finish(&scribe->compressor);
    return NULL;
}

struct scribe *scribe_create(const struct trace_file *file, struct scribe_limits limits)
{
    struct scribe *scribe = xcalloc(1, sizeof *scribe);
    pthread_mutex_init(&scribe->lock, NULL);
    pthread_cond_init(&scribe->changed, NULL);
    STAILQ_INIT(&scribe->jobs);
    scribe->limits = limits;
    scribe->is_on_disk = file->is_regular;
    scribe->disk_limit = UINT64_MAX;
    compressor_init(&scribe->compressor, file);
    fd_writer_init(&scribe->names, write_definitions, scribe);
    scribe->namer = namer_create(&scribe->names);
    if (thread_start(&scribe->thread, THREAD_STACK_FOR_NAMES, run, scribe) != 0)
        out_of_memory();
    return scribe;
}

int scribe_finish(struct scribe *scribe)
{
    pthread_mutex_lock(&scribe->lock);
    scribe->is_finishing = true;
    pthread_cond_broadcast(&scribe->changed);
    pthread_mutex_unlock(&scribe->lock);
    pthread_join(scribe->thread, NULL);
    return scribe->compressor.error;
}

void scribe_destroy(struct scribe *scribe)
{
    compressor_deinit(&scribe->compressor);
    namer_destroy(scribe->namer);
    free(scribe->new_addresses.items);
    free(scribe);
}

void scribe_add_address(struct scribe *scribe, struct code_address address)
{
    ARRAY_PUSH(&scribe->new_addresses, address);
}

/* As opposed to working, or waiting for a processor. */
static bool is_blocked_by_file(const struct scribe *scribe)
{
    char path[64];
    struct task_stat stat;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", scribe->thread_id);
    return scribe->compressor.is_writing && !(procfs_read_stat(AT_FDCWD, path, &stat) && stat.state == 'R');
}

/*
 * With the queue three quarters full, the caller waits for as long as the thread is short of processor time, which
 * keeps the trace whole. It never waits for the file. Then the queue goes on filling, and at its limit the trace ends.
 */
static void wait_for_room(struct scribe *scribe)
{
    while (scribe->queued_bytes > scribe->limits.queue_size / 4 * 3 && !scribe->has_overflowed) {
        if (is_blocked_by_file(scribe)) {
            scribe->has_overflowed = scribe->queued_bytes > scribe->limits.queue_size && !scribe->is_in_trailer;
            return;
        }
        wait_for_change(scribe, clock_now() + MILLISECOND);
    }
}

static void queue(struct scribe *scribe, const char *text, size_t size, scribe_task *task, void *context)
{
    struct job *job = xreallocarray(NULL, 1, sizeof *job + size);
    *job = (struct job){.addresses = scribe->new_addresses, .task = task, .context = context, .size = size};
    memcpy(job->text, text, size);
    scribe->new_addresses = (address_array){0};
    pthread_mutex_lock(&scribe->lock);
    if (size)
        wait_for_room(scribe);
    STAILQ_INSERT_TAIL(&scribe->jobs, job, next);
    scribe->queued_bytes += size;
    pthread_cond_broadcast(&scribe->changed);
    pthread_mutex_unlock(&scribe->lock);
}

int scribe_deliver(void *scribe, const char *text, size_t size)
{
    queue(scribe, text, size, NULL, NULL);
    return 0;
}

void scribe_then(struct scribe *scribe, scribe_task *task, void *context)
{
    queue(scribe, "", 0, task, context);
}

void scribe_begin_trailer(struct scribe *scribe)
{
    pthread_mutex_lock(&scribe->lock);
    while (!STAILQ_EMPTY(&scribe->jobs))
        pthread_cond_wait(&scribe->changed, &scribe->lock);
    scribe->is_in_trailer = true;
    pthread_mutex_unlock(&scribe->lock);
}

const char *scribe_limit_reached(const struct scribe *scribe)
{
    const char *limit = scribe->limit_reached;
    return limit || !scribe->has_overflowed ? limit : "the output is too slow, and would have held up the process";
}

int scribe_error(const struct scribe *scribe)
{
    return scribe->error;
}

uint64_t scribe_file_size(const struct scribe *scribe)
{
    return scribe->compressor.written;
}
