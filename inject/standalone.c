#include "inject/standalone.h"

#include "heapattach.h"
#include "inject/lifecycle.h"
#include "inject/objects.h"
#include "inject/output.h"
#include "inject/session.h"
#include "inject/threads.h"
#include "track/channel/alive_flag.h"
#include "track/drain/drain.h"
#include "track/drain/raw_writer.h"
#include "track/drain/stream.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { DEFAULT_DEPTH = 256 };
enum writer_phase { IDLE, STARTING, RUNNING, FINISHED };

struct lone_writer {
    struct output output;
    bool is_program_start, is_isolated;
    bool is_called_off;             /* The hooks could not be installed, so nothing is to be written. */
    _Atomic unsigned *thread_count; /* glibc's, or NULL. */
    struct channel *channel;        /* A mapping of its own, as the session may release its one at any time. */
    long start_result;
    struct drain drain;
    struct raw_writer raw;
    struct alive_flag alive_flag;
    char text[PATH_MAX];
};

int __cxa_atexit(void (*function)(void *), void *argument, void *module); /* NOLINT(bugprone-reserved-identifier) */

static struct {
    __typeof__(pthread_create) *create_thread;
    __typeof__(pthread_join) *join_thread;
    __typeof__(dlsym) *find_symbol;
} libc;

static struct lone_writer *writer;
static pthread_t writer_thread;
static _Atomic uint32_t phase;
static _Atomic bool is_stoppable, is_joinable;
static _Atomic enum end_reason end_reason;
static int write_error;

static void enter_phase(enum writer_phase next)
{
    phase = next;
    futex_wake(&phase, INT_MAX);
}

static void wait_out_phase(enum writer_phase current)
{
    while (phase == current)
        futex_wait(&phase, current, NS_PER_SECOND);
}

/* The field of /proc/self/stat with the number that proc(5) gives it. */
static const char *stat_field(int number)
{
    const char *field = writer->text + file_read_start("/proc/self/stat", writer->text, sizeof writer->text);
    while (field > writer->text && *field != ')')
        field--;
    for (int current = 2; current < number && *field; field++)
        current += *field == ' ';
    return field;
}

static void describe_own_memory(void)
{
    const struct merge *merge = &writer->drain.merge;
    struct own_memory *own = &writer->channel->own_memory;
    struct own_range *range = &own->ranges[OWN_WRITER];
    own_range_set(range++, writer, sizeof *writer, true);
    own_range_set(range++, merge->streams, merge->streams_capacity, true);
    own_range_set(range++, merge->queue, merge->queue_capacity, true);
    own_range_set(range++, merge->modules, merge->modules_capacity, true);
    own_range_set(range++, merge->releasing, merge->releasing_capacity, true);
    uint64_t bytes = merge->tree.nodes.capacity * sizeof *merge->tree.nodes.entries;
    for (uint32_t i = 0; i < merge->stream_count; i++)
        bytes += merge->streams[i].stack.capacity;
    own->other_bytes = bytes;
}

/* The drain opens an entry to measure the memory, so this is the moment to say which of it is the writer's. */
static int open_proc_entry(void *context, const char *name)
{
    (void)context;
    describe_own_memory();
    /* Not /proc/self, which shows no memory once the main thread has ended. */
    char path[64];
    stpcpy(stpcpy(path, "/proc/thread-self/"), name);
    return (int)SYSCALL(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

/* Where glibc counts this thread, it must not keep a process alive whose own threads have all ended. */
static bool is_last_thread(void)
{
    return *stat_field(3) == 'Z' && decimal_number(stat_field(20)) == 2;
}

static void locate_module(void *context, struct module *module)
{
    (void)context;
    if (module->path[0] != '/' && realpath(module->path, writer->text) && strlen(writer->text) < sizeof module->path)
        stpcpy(module->path, writer->text);
}

static bool begin_trace(void)
{
    char name[THREAD_NAME_SIZE + 1];
    size_t length = file_read_start("/proc/self/comm", name, sizeof name);
    name[length ? length - 1 : 0] = '\0';
    length = file_read_start("/proc/self/cmdline", writer->text, sizeof writer->text);
    for (size_t i = 0; i + 1 < length; i++)
        if (!writer->text[i])
            writer->text[i] = ' ';

    struct drain *drain = &writer->drain;
    fd_writer_init(&drain->out, output_write, &writer->output);
    stamp_clock_init(&drain->clock);
    drain_begin(drain, &(struct drain_subject){.kind = TRACE_RAW,
                                               .pid = session.pid,
                                               .name = name,
                                               .command_line = writer->text,
                                               .attached = !writer->is_program_start,
                                               .open_proc_entry = open_proc_entry,
                                               .locate_module = locate_module});
    long size = SYSCALL(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", writer->text, sizeof writer->text - 1);
    writer->text[size < 0 ? 0 : size] = '\0';
    raw_writer_init(&writer->raw, &drain->out, &drain->clock, writer->text);

    writer->channel->settings = (struct channel_settings){
        .depth = DEFAULT_DEPTH, .time_every_event = true, .use_cpu_counter = drain->clock.uses_cpu_counter};
    return drain_connect(drain, writer->channel, &writer->raw.sink);
}

static void write_trace(void)
{
    struct drain *drain = &writer->drain;
    for (uint64_t checked_tick = 0; end_reason == END_STILL_RECORDING && !drain->out.error && !drain_step(drain);) {
        if (drain->tick_ns != checked_tick && !drain->events_in_step && is_last_thread())
            end_reason = END_EXITED;
        checked_tick = drain->tick_ns;
        drain_rest(drain);
    }
    if (writer->is_called_off)
        return;
    const char *failure = drain_stop(drain);
    if (writer->channel->has_forked)
        drain_warn(drain, WARNING_CHILDREN, "forked children are not recorded by the library alone");
    if (channel_warning(writer->channel))
        drain_warn(drain, WARNING_ALLOCATOR, channel_warning(writer->channel));
    drain_end(drain, failure ? END_CUT : end_reason, failure);
    write_error = drain->out.error ? drain->out.error : failure ? EIO : 0;
}

static void *run_writer(void *unused)
{
    thread_ignore_self();
    SYSCALL(SYS_prctl, PR_SET_NAME, "heapattach");
    /*
     * After main's pthread_exit(), the last thread that libc counts calls exit(). This one gives up the program's
     * descriptors, so it could not write the program's buffered output. It therefore takes itself out of the count.
     */
    if (writer->thread_count) {
        --*writer->thread_count;
        writer->is_isolated = output_isolate(&writer->output);
    }
    if (begin_trace()) {
        alive_flag_hold(&writer->alive_flag, &writer->channel->alive_flag);
        writer->channel->state = CHANNEL_ON;
        enter_phase(RUNNING);
        write_trace();
        alive_flag_release(&writer->alive_flag);
    }
    drain_deinit(&writer->drain);
    output_close(&writer->output);
    /* If the count was 0, another thread is in exit(). An extra one keeps this thread from calling that too. */
    if (writer->thread_count && (*writer->thread_count)++ == 0)
        ++*writer->thread_count;
    enter_phase(FINISHED);
    return unused;
}

struct libc_search {
    const char *name;
    void *found;
};

static int search_while_listed(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)info, (void)size;
    struct libc_search *search = context;
    search->found = objects_find_function(search->name);
    return 1;
}

static void *find_loaded_function(const char *name)
{
    struct libc_search search = {name, NULL};
    dl_iterate_phdr(search_while_listed, &search);
    return search.found;
}

/* Looked up, not linked: before glibc 2.34 they are in libraries that attaching must not bring in. */
static void *find_libc_function(const char *name, const char *old_library)
{
    void *found = find_loaded_function(name);
    void *(*load)(const char *, int) = found ? NULL : find_loaded_function(LIBC_PRIVATE_DLOPEN);
    return load && load(old_library, RTLD_NOW) ? find_loaded_function(name) : found;
}

static bool find_libc_functions(void)
{
    libc.create_thread = find_libc_function("pthread_create", LIBC_THREADS_LIBRARY);
    libc.join_thread = find_libc_function("pthread_join", LIBC_THREADS_LIBRARY);
    if (!libc.find_symbol)
        libc.find_symbol = find_libc_function("dlsym", LIBC_DLSYM_LIBRARY);
    return libc.create_thread && libc.join_thread && libc.find_symbol;
}

static long start_writer_thread(void)
{
    writer->thread_count = libc_thread_count(libc.find_symbol);
    /* The new thread inherits the mask, so it takes no signal of the program, and a closed pipe gives it only EPIPE. */
    uint64_t blocked = ~LIBC_PRIVATE_SIGNALS, mask = 0;
    SYSCALL(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &mask, sizeof mask);
    phase = STARTING;
    int error = libc.create_thread(&writer_thread, NULL, run_writer, NULL);
    SYSCALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    is_joinable = !error;
    if (!error)
        wait_out_phase(STARTING);
    if (error || writer->is_isolated)
        output_close(&writer->output);
    return -error;
}

static void start_session(void)
{
    writer->start_result = lifecycle_start(writer->is_program_start);
}

static void stop_session(void)
{
    lifecycle_stop();
}

static void join_writer_thread(void)
{
    if (atomic_exchange(&is_joinable, false))
        libc.join_thread(writer_thread, NULL);
}

static void clean_up(void)
{
    join_writer_thread();
    libc_run_under_load_lock(libc.find_symbol, stop_session);
    if (writer)
        channel_unmap(writer->channel);
    pages_unmap(writer, sizeof *writer);
    phase = IDLE;
}

/* Takes the channel's descriptor. */
static long start_writer(long channel, const char *output, bool is_program_start)
{
    end_reason = END_STILL_RECORDING;
    writer = pages_map(sizeof *writer);
    if (writer && (writer->channel = channel_map((int)channel)))
        SYSCALL(SYS_madvise, writer->channel, sizeof *writer->channel, MADV_DONTFORK);
    SYSCALL(SYS_close, channel);
    if (!writer || !writer->channel)
        return -ENOMEM;
    writer->is_program_start = is_program_start;
    long result = output_open(&writer->output, output);
    return result ? result : start_writer_thread();
}

/* Neither a forked child nor one that shares the memory has the writer's thread. */
static bool is_writing_here(void)
{
    return process_page.has_writer && !session_is_in_guest();
}

/* Completes the trace. */
static long finish(enum end_reason reason)
{
    if (phase == IDLE)
        return -EINVAL;
    atomic_compare_exchange_strong(&end_reason, &(enum end_reason){END_STILL_RECORDING}, reason);
    if (phase == RUNNING)
        channel_wake_recorder(writer->channel);
    wait_out_phase(RUNNING);
    return -write_error;
}

static void finish_for_hook(enum end_reason reason, bool joins_thread)
{
    /* Before a sandbox, even a child that shares the memory ends the trace, as the library falls silent for both. */
    if (!(joins_thread ? process_page.has_writer : is_writing_here()))
        return;
    finish(reason);
    if (joins_thread)
        join_writer_thread();
}

static long start(const char *output, bool is_program_start)
{
    long channel = find_libc_functions() ? lifecycle_open() : -ENOSYS;
    if (channel < 0)
        return channel;
    long result = start_writer(channel, output, is_program_start);
    if (result < 0) {
        clean_up();
        return result;
    }
    session.finish_trace = finish_for_hook;
    result = libc_run_under_load_lock(libc.find_symbol, start_session) ? writer->start_result : -ENOSYS;
    if (result < 0) {
        writer->is_called_off = true;
        finish(END_CUT);
        clean_up();
    }
    return result;
}

long standalone_start(const char *output, bool is_program_start)
{
    long result = process_is_confined ? -EPERM : pages_keep_from_children(&process_page, sizeof process_page);
    if (result < 0)
        return result;
    if (atomic_exchange(&process_page.has_writer, true))
        return -EBUSY;
    is_stoppable = is_joinable = false;
    phase = IDLE;
    result = start(output, is_program_start);
    if (result < 0)
        process_page.has_writer = false;
    else
        is_stoppable = true;
    return result;
}

static void finish_at_exit(void *unused)
{
    (void)unused;
    finish_for_hook(END_EXITED, false);
}

void standalone_notice_exit(void)
{
    /* A handler that is added during exit() runs after the one in progress, which is running all destructors. */
    if (is_writing_here() && __cxa_atexit(finish_at_exit, NULL, NULL) != 0)
        finish_at_exit(NULL);
}

static int to_errno(long result)
{
    if (result < 0)
        errno = (int)-result;
    return result < 0 ? -1 : 0;
}

int heapattach_start(const char *output)
{
    long result = output ? standalone_start(output, false) : -EINVAL;
    return to_errno(result);
}

int heapattach_stop(void)
{
    if (is_writing_here() && process_is_confined)
        return to_errno(-EIO);
    if (!is_writing_here() || !atomic_exchange(&is_stoppable, false))
        return to_errno(-EINVAL);
    long result = finish(END_DETACHED);
    clean_up();
    process_page.has_writer = false;
    return to_errno(result);
}
