#include "inject/lifecycle.h"

#include "inject/api.h"
#include "inject/bindings.h"
#include "inject/entry_hooks.h"
#include "inject/environment.h"
#include "inject/hooks.h"
#include "inject/modules.h"
#include "inject/patch.h"
#include "inject/samples.h"
#include "inject/session.h"
#include "inject/threads.h"
#include "track/channel/alive_flag.h"
#include "track/channel/control.h"

#include <fcntl.h>
#include <sys/mman.h>

enum {
    MAX_RETIRED = 8,
    MAX_OFFER_WAIT_NS = 2 * NS_PER_SECOND,

    /* The room that the process's limits must leave for a recording to start, which takes 11 MiB of address space. */
    ADDRESS_SPACE_TO_START = 60 << 20,
    DATA_TO_START = 16 << 20,
    /* Later on, the recording ends rather than leave less than this. */
    SPARE_ADDRESS_SPACE = 16 << 20,
    SPARE_DATA = 8 << 20,
};

/* The linker defines it. The dynamic section comes just before the library's variables. */
extern const char end_of_variables[] __asm__("_end") __attribute__((visibility("hidden")));

static long opener_tid;

/* Channels that a thread was still writing to when they were released. */
static struct channel_writer *retired[MAX_RETIRED];

static void destroy_writer(struct channel_writer *writer)
{
    chunk_map_deinit(&writer->chunks);
    channel_unmap(writer->chunks.channel);
    pages_unmap(writer, sizeof *writer);
}

static struct channel_writer *create_writer(int fd)
{
    struct channel_writer *writer = pages_map(sizeof *writer);
    if (!writer)
        return NULL;
    writer->chunks.channel = channel_map(fd);
    if (writer->chunks.channel && chunk_map_extend(&writer->chunks, BUDGET_CHUNKS + 1))
        return writer;
    destroy_writer(writer);
    return NULL;
}

static void release_channel(void)
{
    session_turn_off();
    /* A thread on another CPU may just have set `is_busy`. These system calls take long enough for that to show. */
    samples_clear();
    threads_release();
    session.channel = NULL;
    struct channel_writer *writer = atomic_exchange(&session.writer, NULL);
    for (size_t i = 0; i < MAX_RETIRED; i++) {
        if (!retired[i]) {
            retired[i] = writer;
            writer = NULL;
        }
        struct channel_writer *old = retired[i];
        if (old && !threads_use(old) && process_page.threads_in_exit <= 0) {
            retired[i] = NULL;
            destroy_writer(old);
        }
    }
}

static void release_offer_page(void)
{
    pages_unmap(atomic_exchange(&session.offer_page, NULL), sizeof(struct offer_page));
}

/* Drops what a child has inherited. Fails while another thread is in turn_off_inherited_hooks(). */
static bool begin_set_up(void)
{
    uint32_t phase = process_page.phase;
    if (phase == PROCESS_IS_SET_UP)
        return true;
    if (phase == PROCESS_IS_TURNING_OFF ||
        !atomic_compare_exchange_strong(&process_page.phase, &phase, PROCESS_IS_SETTING_UP))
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
    if (!file_size_is_allowed(CHANNEL_FILE_SIZE))
        return -EFBIG;
    if (!pages_are_available(ADDRESS_SPACE_TO_START, DATA_TO_START))
        return -ENOMEM;
    long fd = SYSCALL(SYS_memfd_create, CHANNEL_MEMFD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fd;
    long result = SYSCALL(SYS_ftruncate, fd, CHANNEL_FILE_SIZE);
    if (result == 0)
        result = SYSCALL(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    struct channel_writer *writer = result == 0 ? create_writer((int)fd) : NULL;
    if (!writer) {
        SYSCALL(SYS_close, fd);
        return result ? result : -ENOMEM;
    }
    session.writer = writer;
    session.channel = writer->chunks.channel;
    alive_flag_tie_to_mappings(fd);
    session.channel->magic = CHANNEL_MAGIC;
    uintptr_t variables = page_start((uintptr_t)_DYNAMIC);
    own_range_set(&session.channel->own_memory.ranges[OWN_VARIABLES], (void *)variables,
                  (uintptr_t)end_of_variables - variables, false);
    opener_tid = SYSCALL(SYS_gettid);
    return fd;
}

static bool has_opened_channel(void)
{
    return session.channel && opener_tid == SYSCALL(SYS_gettid);
}

static long adopt_settings(void)
{
    if (!has_opened_channel())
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
    if (process_is_confined) {
        session_give_up(CHANNEL_SANDBOXED);
        return;
    }
    bindings_route(session.settings.sample_interval ? sampling_hooks : recording_hooks);
    process_start_generation();
}

static void wait_for_admission(struct offer_page *offer_page, const _Atomic uint64_t *place, uint64_t offer)
{
    _Atomic uint32_t *state = &session.channel->state;
    struct waiter waiter = {.budget = &offer_page->budget, .progress = &offer_page->admissions};
    bool may_wait = !wait_budget_is_spent(&offer_page->budget);
    while (may_wait && *state == CHANNEL_OPENED && alive_flag_is_held(&offer_page->alive_flag)) {
        /* A recorder that has taken the offer is at work, perhaps reading a large executable. */
        waiter.is_patient = *place != offer;
        may_wait =
            waiter_sleep(&waiter, state, CHANNEL_OPENED) == WAIT_MAY_GO_ON && waiter.waited_ns < MAX_OFFER_WAIT_NS;
    }
    offer_page->admissions += *state != CHANNEL_OPENED;
}

/* Closes the descriptor. */
static void offer_channel(struct offer_page *offer_page, long fd)
{
    uint64_t offer = (uint64_t)session.pid << 32 | (uint64_t)fd;
    _Atomic uint64_t *place = offer_page->offers, *end = place + sizeof offer_page->offers / sizeof *place;
    while (place < end && !atomic_compare_exchange_strong(place, &(uint64_t){0}, offer))
        place++;
    offer_page->offer_count++;
    futex_wake(&offer_page->offer_count, 1);
    if (place < end)
        wait_for_admission(offer_page, place, offer);
    atomic_compare_exchange_strong(&session.channel->state, &(uint32_t){CHANNEL_OPENED}, CHANNEL_ABANDONED);
    SYSCALL(SYS_close, fd);
}

/* Makes no system call, and so takes no lock: the child may have entered a sandbox that no hook has seen. */
static void turn_off_inherited_hooks(void)
{
    if (!atomic_compare_exchange_strong(&process_page.phase, &(uint32_t){PROCESS_IS_NEW}, PROCESS_IS_TURNING_OFF))
        return;
    if (session.channel)
        session.channel->has_forked = true;
    /* A program that the child runs may have the library preloaded, which has to know of the child's filters. */
    bindings_route(environment_passes_library_on() ? sandbox_hooks : NULL);
    process_page.phase = PROCESS_IS_TURNED_OFF;
}

static void record_child(void)
{
    long fd = session.offer_page && alive_flag_is_held(&session.offer_page->alive_flag) ? open_channel() : -1;
    if (fd < 0)
        return;
    /* The slots are still hooked from the parent. The child's other threads wait for the lock, so they miss nothing. */
    bindings_route(recording_hooks);
    offer_channel(session.offer_page, fd);
    modules_announce_again();
    if (adopt_settings() == 0)
        start_recording();
    else
        release_channel();
}

static void take_over_child(void)
{
    if (!session.offer_page || session.forbids_channels || process_is_confined) {
        turn_off_inherited_hooks();
        return;
    }
    uint64_t signals = process_lock();
    if (process_page.phase == PROCESS_IS_NEW && begin_set_up()) {
        record_child();
        process_page.phase = PROCESS_IS_SET_UP;
    }
    process_unlock(signals);
}

static long prepare_process(void)
{
    long result = pages_keep_from_children(&process_page, sizeof process_page);
    /* When they are measured, pages that a child shares could not be told from those that were only read. */
    pages_keep_from_children(rule_cache, sizeof rule_cache);
    pages_leave_free(SPARE_ADDRESS_SPACE, SPARE_DATA);
    /* A replacement such as libfaketime's tells another time, and may allocate while this library holds its lock. */
    void *kernel_clock = objects_find_kernel_function(CPU_VDSO_CLOCK_GETTIME);
    if (kernel_clock)
        monotonic_use(kernel_clock);
    session.take_over_child = take_over_child;
    api_install();
    return result;
}

/* Needs the lock. Fails if the channel cannot be given up now. */
static long claim_process(void)
{
    if (!begin_set_up())
        return -EAGAIN;
    process_page.phase = PROCESS_IS_SET_UP;
    return session.channel && channel_is_read(session.channel) ? -EBUSY : 0;
}

long lifecycle_open(void)
{
    long result = process_is_confined ? -EPERM : prepare_process();
    if (result < 0)
        return result;
    uint64_t signals = process_lock();
    if ((result = claim_process()) == 0) {
        release_channel();
        release_offer_page();
        result = process_page.threads_turning_off > 0 ? -EAGAIN : open_channel();
    }
    process_unlock(signals);
    return result;
}

long lifecycle_prepare_entries(bool may_write_code)
{
    if (!has_opened_channel())
        return -EBUSY;
    entry_hooks_prepare(&session.channel->entry_plan, may_write_code ? WIDE_STORES_BY_LIBRARY : NO_WIDE_STORES);
    return 0;
}

/* A program that is starting has no other thread, so the command can write whole jumps while it waits. */
static void await_entry_hooks(void)
{
    struct entry_plan *plan = &session.channel->entry_plan;
    if (!channel_is_read(session.channel) || !plan->count)
        return;
    entry_hooks_prepare(plan, WIDE_STORES_BY_COMMAND);
    atomic_compare_exchange_strong(&plan->step, &(uint32_t){ENTRIES_PLANNED}, ENTRIES_MAPPED);
    futex_wake(&plan->step, 1);
    if (!channel_wait_for_count(session.writer, &plan->step, ENTRIES_WRITTEN, MAX_OFFER_WAIT_NS))
        channel_give_up(session.channel, CHANNEL_ABANDONED);
}

long lifecycle_start(bool is_program_start)
{
    uint64_t signals = process_lock();
    long result = adopt_settings();
    if (result == 0) {
        modules_forget_all();
        /* So that a sandbox or a fork is noticed from here on. Events are turned away until all is hooked. */
        bindings_route(recording_hooks);
    }
    process_unlock(signals);
    if (result == -EBUSY)
        return result;

    if (result == 0)
        result = patch_all((struct patch_choices){session.settings.mappings, is_program_start});

    signals = process_lock();
    if (result == 0 && session.channel) {
        /* A second mapping of the channel's first page, which children inherit and keep. */
        if (session.settings.children && !session.offer_page)
            session.offer_page = pages_map_again(&session.channel->offer_page, sizeof(struct offer_page));
        start_recording();
    } else {
        release_channel();
    }
    process_unlock(signals);

    /* A borrowed thread does not wait for its recorder, which is busy borrowing it. */
    struct thread_state *thread = thread_enter();
    if (thread) {
        modules_announce(&thread->buffer, is_program_start);
        thread_leave(thread);
    }
    return result;
}

long lifecycle_stop(void)
{
    uint64_t signals = process_lock();
    long result = claim_process();
    if (result == 0)
        session_turn_off();
    uint64_t id = session.id;
    process_unlock(signals);
    if (result < 0)
        return result;

    patch_undo();
    signals = process_lock();
    if (id == session.id) {
        release_channel();
        release_offer_page();
    }
    process_unlock(signals);
    return 0;
}

void lifecycle_start_through(struct offer_page *offer_page)
{
    long fd = alive_flag_is_held(&offer_page->alive_flag) ? lifecycle_open() : -1;
    session.offer_page = offer_page;
    if (fd >= 0) {
        offer_channel(offer_page, fd);
        await_entry_hooks();
    }
    if (fd < 0 || lifecycle_start(true) < 0 || !session.settings.children)
        release_offer_page();
}
