#include "inject/lone_writer.h"

#include "inject/libc.h"
#include "inject/output.h"
#include "inject/session.h"
#include "inject/threads.h"
#include "track/channel/alive_flag.h"
#include "track/drain/drain.h"
#include "track/drain/raw_writer.h"
#include "track/drain/stream.h"

#include <limits.h>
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
    struct drain drain;
    struct raw_writer raw;
    struct alive_flag alive_flag;
    char text[PATH_MAX];
};

static const struct libc_functions *libc;
static struct lone_writer *writer;
static pthread_t writer_thread;
static _Atomic uint32_t phase;
static _Atomic bool is_joinable;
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

static long start_writer_thread(void)
{
    writer->thread_count = libc_thread_count(libc->find_symbol);
    /* The new thread inherits the mask, so it takes no signal of the program, and a closed pipe gives it only EPIPE. */
    uint64_t blocked = ~LIBC_PRIVATE_SIGNALS, mask = 0;
    SYSCALL(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &mask, sizeof mask);
    phase = STARTING;
    int error = libc->create_thread(&writer_thread, NULL, run_writer, NULL);
    SYSCALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    is_joinable = !error;
    if (!error)
        wait_out_phase(STARTING);
    if (error || writer->is_isolated)
        output_close(&writer->output);
    return -error;
}

long lone_writer_start(long channel, const char *output, bool is_program_start, const struct libc_functions *functions)
{
    libc = functions;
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

long lone_writer_finish(enum end_reason reason)
{
    if (phase == IDLE)
        return -EINVAL;
    atomic_compare_exchange_strong(&end_reason, &(enum end_reason){END_STILL_RECORDING}, reason);
    if (phase == RUNNING)
        channel_wake_recorder(writer->channel);
    wait_out_phase(RUNNING);
    return -write_error;
}

void lone_writer_call_off(void)
{
    writer->is_called_off = true;
    lone_writer_finish(END_CUT);
}

void lone_writer_join(void)
{
    if (atomic_exchange(&is_joinable, false))
        libc->join_thread(writer_thread, NULL);
}

void lone_writer_free(void)
{
    if (writer)
        channel_unmap(writer->channel);
    pages_unmap(writer, sizeof *writer);
    lone_writer_forget();
}

void lone_writer_forget(void)
{
    is_joinable = false;
    phase = IDLE;
}
