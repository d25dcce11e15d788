#include "inject/session.h"

#include "inject/bindings.h"
#include "inject/hooks.h"
#include "inject/modules.h"
#include "inject/samples.h"
#include "inject/threads.h"
#include "track/control.h"
#include "track/lifeline.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { MAX_RETIRED = 8, MAX_LOBBY_WAIT_STEPS = 100, LOBBY_WAIT_STEP_NS = 20 * NS_PER_MS };

enum { MAX_EXIT_WAIT_NS = 100 * NS_PER_MS };

/* The linker defines it. The dynamic section comes just before the library's variables. */
extern const char end_of_variables[] __asm__("_end") __attribute__((visibility("hidden")));

struct session session;
static long opener_tid;
static struct lobby *children_lobby;

/* Channels that a thread was still writing to when they were released. */
static struct channel *retired[MAX_RETIRED];

static void stop_recording(void)
{
    process_page.generation = 0;
    bindings_route(NULL);
}

static void release_channel(void)
{
    stop_recording();
    /* The system calls in here also outlast any store of `is_busy` that another CPU has yet to show. */
    samples_clear();
    threads_release();
    struct channel *channel = session.channel;
    session.channel = NULL;
    for (size_t i = 0; i < MAX_RETIRED; i++) {
        if (!retired[i]) {
            retired[i] = channel;
            channel = NULL;
        }
        if (retired[i] && !threads_use(retired[i])) {
            pages_unmap(retired[i], sizeof *retired[i]);
            retired[i] = NULL;
        }
    }
}

static void release_lobby(void)
{
    pages_unmap(children_lobby, sizeof *children_lobby);
    children_lobby = NULL;
}

/* Returns whether this is the first time in this process. */
static bool set_up_process(void)
{
    if (process_page.is_set_up)
        return false;
    session.pid = (uint32_t)SYSCALL(SYS_getpid);
    if (session.channel)
        session.channel->has_forked = true;
    threads_forget_others();
    release_channel();
    return true;
}

static long open_channel(void)
{
    /* Growing a file past this limit raises SIGXFSZ. */
    struct rlimit file_size = {0};
    if (SYSCALL(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &file_size) == 0 && file_size.rlim_cur < sizeof(struct channel))
        return -EFBIG;
    long fd = SYSCALL(SYS_memfd_create, CHANNEL_MEMFD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fd;
    long result = SYSCALL(SYS_ftruncate, fd, sizeof(struct channel));
    if (result == 0)
        result = SYSCALL(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    if (result == 0 && !(session.channel = pages_map_file((int)fd, sizeof(struct channel))))
        result = -ENOMEM;
    if (result < 0) {
        SYSCALL(SYS_close, fd);
        return result;
    }
    lifeline_tie_to_mappings(fd);
    session.channel->magic = CHANNEL_MAGIC;
    uintptr_t variables = page_start((uintptr_t)_DYNAMIC);
    own_range_set(&session.channel->own_memory.ranges[OWN_VARIABLES], (void *)variables,
                  (uintptr_t)end_of_variables - variables, false);
    opener_tid = SYSCALL(SYS_gettid);
    return fd;
}

long session_open(void)
{
    long result = pages_keep_from_children(&process_page, sizeof process_page);
    if (result < 0)
        return result;
    /* Pages that a child shares could not be told from those that were only read, when they are measured. */
    pages_keep_from_children(rule_cache, sizeof rule_cache);
    /* A replacement such as libfaketime's tells another time, and may allocate while this library holds its lock. */
    void *kernel_clock = objects_find_kernel_function(CPU_VDSO_CLOCK_GETTIME);
    if (kernel_clock)
        monotonic_use(kernel_clock);
    uint64_t signals = process_lock();
    set_up_process();
    process_page.is_set_up = true;
    if (session.channel && channel_is_read(session.channel)) {
        result = -EBUSY;
    } else {
        release_channel();
        release_lobby();
        result = open_channel();
    }
    process_unlock(signals);
    return result;
}

static long adopt_settings(void)
{
    if (!session.channel || opener_tid != SYSCALL(SYS_gettid))
        return -EBUSY;
    session.settings = session.channel->settings;
    if (!channel_is_read(session.channel) || session.settings.depth - 1 >= MAX_DEPTH)
        return -EPROTO;
    session.id++;
    struct own_range *ranges = session.channel->own_memory.ranges;
    return session.settings.sample_interval && !samples_init(&ranges[OWN_SAMPLES]) ? -ENOMEM : 0;
}

static void start_recording(void)
{
    bindings_route(session.settings.sample_interval ? sampling_hooks : recording_hooks);
    process_start_generation();
}

/* A second mapping of the channel's first page, which children inherit and keep. */
static struct lobby *map_own_lobby(void)
{
    long lobby = SYSCALL(SYS_mremap, session.channel, 0, sizeof(struct lobby), MREMAP_MAYMOVE);
    return lobby < 0 ? NULL : (struct lobby *)lobby;
}

long session_start(struct patch_choices choices, bool is_program_start)
{
    uint64_t signals = process_lock();
    long result = adopt_settings();
    if (result == 0) {
        modules_forget_all();
        /* From here on, the loader's free must tell of unloaded modules. Events are turned away until all is hooked. */
        bindings_route(recording_hooks);
    }
    process_unlock(signals);
    if (result == -EBUSY)
        return result;

    choices.mappings = session.settings.mappings;
    result = result ? result : patch_all(choices);

    signals = process_lock();
    if (result == 0 && session.channel) {
        if (session.settings.children && !children_lobby)
            children_lobby = map_own_lobby();
        start_recording();
    } else {
        release_channel();
    }
    process_unlock(signals);

    /* A borrowed thread does not wait for its recorder, which is busy borrowing it. */
    struct thread *thread = thread_enter();
    if (thread) {
        modules_announce(&thread->buffer, is_program_start);
        thread_leave(thread);
    }
    return result;
}

long session_stop(void)
{
    uint64_t signals = process_lock();
    set_up_process();
    process_page.is_set_up = true;
    bool is_read = session.channel && channel_is_read(session.channel);
    if (!is_read)
        stop_recording();
    uint64_t id = session.id;
    process_unlock(signals);
    if (is_read)
        return -EBUSY;

    patch_undo();
    signals = process_lock();
    if (id == session.id) {
        release_channel();
        release_lobby();
    }
    process_unlock(signals);
    return 0;
}

/* Closes the descriptor. */
static void offer_channel(struct lobby *lobby, long fd)
{
    uint64_t visitor = (uint64_t)session.pid << 32 | (uint64_t)fd;
    _Atomic uint64_t *place = lobby->visitors, *end = place + sizeof lobby->visitors / sizeof *place;
    while (place < end && !atomic_compare_exchange_strong(place, &(uint64_t){0}, visitor))
        place++;
    lobby->knocks++;
    futex_wake(&lobby->knocks, 1);
    _Atomic uint32_t *state = &session.channel->state;
    for (int step = 0; place < end && step < MAX_LOBBY_WAIT_STEPS && lifeline_is_held(&lobby->lifeline); step++)
        if (*state == CHANNEL_OPENED)
            futex_wait(state, CHANNEL_OPENED, LOBBY_WAIT_STEP_NS);
    atomic_compare_exchange_strong(state, &(uint32_t){CHANNEL_OPENED}, CHANNEL_ABANDONED);
    SYSCALL(SYS_close, fd);
}

void session_start_through(struct lobby *lobby)
{
    long fd = lifeline_is_held(&lobby->lifeline) ? session_open() : -1;
    children_lobby = lobby;
    if (fd >= 0)
        offer_channel(lobby, fd);
    if (fd < 0 || session_start((struct patch_choices){0}, true) < 0 || !session.settings.children)
        release_lobby();
}

void session_notice_fork(void)
{
    /* The child's other threads wait here, so they miss nothing. The slots are still hooked from the parent. */
    uint64_t signals = process_lock();
    long fd = -1;
    if (set_up_process() && children_lobby && lifeline_is_held(&children_lobby->lifeline))
        fd = open_channel();
    if (fd >= 0) {
        bindings_route(recording_hooks);
        offer_channel(children_lobby, fd);
        modules_announce_again();
        if (adopt_settings() == 0)
            start_recording();
        else
            release_channel();
    }
    process_page.is_set_up = true;
    process_unlock(signals);
}

void session_notice_refusal(struct channel *channel)
{
    if (channel_is_read(channel)) {
        channel->lost++;
        return;
    }
    /* If the recorder lives after all, it must not take the silence for an idle program. */
    atomic_compare_exchange_strong(&channel->state, &(uint32_t){CHANNEL_ON}, CHANNEL_ABANDONED);
    uint64_t signals = process_lock();
    if (channel == session.channel)
        stop_recording();
    process_unlock(signals);
}

void session_notice_exit(void)
{
    uint64_t signals = process_lock();
    if (process_page.is_set_up && session.channel && SYSCALL(SYS_getpid) == session.pid) {
        session.channel->exiting = true;
        /* The reader cannot measure the process's memory once it has gone. */
        channel_wait_for_count(session.channel, &session.channel->exit_seen, 1, MAX_EXIT_WAIT_NS);
    }
    process_unlock(signals);
}

void session_warn(enum channel_warning warning)
{
    uint64_t signals = process_lock();
    if (session.channel)
        session.channel->warnings |= warning;
    process_unlock(signals);
}
