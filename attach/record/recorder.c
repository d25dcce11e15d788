#include "attach/record/recorder.h"

#include "attach/base/clock.h"
#include "attach/base/remark.h"
#include "attach/process/procfs.h"
#include "attach/record/clients.h"
#include "attach/record/descendants.h"
#include "attach/record/headroom.h"
#include "attach/record/will.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_QUEUE_SIZE = 256 << 20, STEP_MS = 100, TIGHT_STEP_MS = 10, TIGHT_MEMORY = 128 << 20 };
/* With this many traces still to be completed, new children wait. That bounds memory however fast they come. */
enum { MAX_FINISHING = 16, VISITORS_AT_ONCE = 4096 };
enum { POLL_CALLER, POLL_CHANGES, POLL_VISITORS, POLL_LISTENERS };

struct recorder {
    struct recording_setup shared;
    int visitors; /* The pipe's reading end. */
    ARRAY(struct family *) families;
    _Atomic uint32_t verdict;
    client_array clients;
    uint64_t max_memory, memory_in_use;
    uint64_t deadline; /* Or 0. */
    int watched;       /* The /proc folder of the process of --until-exit, or -1. */
    struct reply greeting, farewell;
};

/* A folder of /proc stays with its process, whoever gets the pid next. */
static bool is_alive(int folder)
{
    struct task_stat stat;
    return procfs_read_stat(folder, "stat", &stat) && stat.state != 'Z' && stat.state != 'X';
}

static int open_watched(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static void prepare_own_process(void)
{
    /* Failed writes are reported. And if memory does run out, it is we who should go, not the target. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    dprintf(score, "1000");
    close(score);
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
}

struct recorder *recorder_create(const struct recording_options *options, struct error *error)
{
    int watched = options->until_exit ? open_watched(options->until_exit) : -1, visitors[2];
    if (options->until_exit && !is_alive(watched)) {
        error_set(error, "--until-exit: there is no process %d", options->until_exit);
        return NULL;
    }
    prepare_own_process();
    will_remove_old();
    int changes = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (changes < 0 || pipe2(visitors, O_CLOEXEC | O_NONBLOCK) != 0) {
        error_set(error, "cannot start the recorder: %m");
        return NULL;
    }
    struct recorder *recorder = xcalloc(1, sizeof *recorder);
    recorder->verdict = VERDICT_GO_ON;
    recorder->watched = watched;
    recorder->visitors = visitors[0];
    recorder->max_memory = options->max_memory ? options->max_memory : memory_headroom() / 2;
    recorder->shared = (struct recording_setup){
        .options = options,
        .symbols = symbol_cache_create(options->debug_dirs, options->debug_dir_count),
        .queue_size = MIN(MAX_QUEUE_SIZE, recorder->max_memory / 4),
        .verdict = &recorder->verdict,
        .visitors = visitors[1],
        .changes = changes,
    };
    symbol_cache_limit_memory(recorder->shared.symbols, recorder->max_memory / 4);
    reply_init(&recorder->greeting);
    reply_init(&recorder->farewell);
    return recorder;
}

void recorder_destroy(struct recorder *recorder)
{
    symbol_cache_destroy(recorder->shared.symbols);
    reply_deinit(&recorder->greeting);
    reply_deinit(&recorder->farewell);
    free(recorder->families.items);
    free(recorder->clients.items);
    free(recorder);
}

void recorder_attach(struct recorder *recorder, const pid_t *pids, size_t count)
{
    bool are_ready = true;
    for (size_t i = 0; i < count; i++) {
        ARRAY_PUSH(&recorder->families, family_prepare(&recorder->shared, pids[i]));
        are_ready &= !recorder->families.items[i]->has_failed;
    }
    recorder->verdict = count > 1 ? VERDICT_PENDING : VERDICT_GO_ON;
    for (size_t i = 0; are_ready && i < count; i++)
        family_attach(recorder->families.items[i]);
}

bool recorder_await(struct recorder *recorder, pid_t child, const char *program, int lobby_file)
{
    struct family *family = family_await(&recorder->shared, child, program, lobby_file);
    ARRAY_PUSH(&recorder->families, family);
    return !family->has_failed;
}

static void stop_all(struct recorder *recorder, struct ending ending)
{
    for (size_t i = 0; i < recorder->families.count; i++)
        family_stop(recorder->families.items[i], recorder->families.items[i]->pid, ending);
}

void recorder_stop(struct recorder *recorder)
{
    stop_all(recorder, (struct ending){"detached", NULL});
}

static void reach_verdict(struct recorder *recorder)
{
    bool has_failure = false, are_live = true;
    for (size_t i = 0; i < recorder->families.count; i++) {
        has_failure |= recorder->families.items[i]->has_failed;
        are_live &= recorder->families.items[i]->has_been_live;
    }
    if (has_failure) {
        recorder->verdict = VERDICT_CALLED_OFF;
        reply_worsen(&recorder->greeting, RESULT_FAILED);
        recorder_stop(recorder);
    } else if (are_live && recorder->verdict == VERDICT_PENDING) {
        recorder->verdict = VERDICT_GO_ON;
    } else {
        return;
    }
    futex_wake(&recorder->verdict, INT32_MAX);
}

static void notice_start(struct recorder *recorder, struct family *family)
{
    family->has_started = true;
    if (recorder->verdict == VERDICT_GO_ON || family->has_failed)
        reply_append(&recorder->greeting, &family->greeting);
    if (recorder->verdict != VERDICT_GO_ON || !family->has_been_live)
        return;
    if (recorder->shared.options->duration)
        recorder->deadline = clock_now() + recorder->shared.options->duration;
    struct reply will;
    reply_init(&will);
    reply_append(&will, &family->farewell);
    remark(will.remarks, "the trace is incomplete: the recorder of %d was killed", family->pid);
    will.result = RESULT_INCOMPLETE;
    will_write(family->pid, family->start_time, &will);
    reply_deinit(&will);
}

/* Returns whether the family is over. */
static bool settle(struct recorder *recorder, struct family *family)
{
    if (!family->has_started && !family_is_starting(family) && recorder->verdict != VERDICT_PENDING)
        notice_start(recorder, family);
    bool is_over = family->has_started && family_is_over(family);
    if (is_over && family->has_been_live && recorder->verdict == VERDICT_GO_ON) {
        family_conclude(family);
        /* In this order, a --detach finds the recorder or its will. */
        will_write(family->pid, family->start_time, &family->farewell);
        close(family->listener);
        family->listener = -1;
    }
    clients_answer(&recorder->clients, family);
    if (is_over) {
        reply_append(&recorder->farewell, &family->farewell);
        family_destroy(family);
    }
    return is_over;
}

static bool has_room_for_visitors(const struct recorder *recorder)
{
    size_t finishing = 0;
    for (size_t i = 0; i < recorder->families.count; i++) {
        const struct family *family = recorder->families.items[i];
        for (size_t j = 0; j < family->members.count; j++)
            finishing += recording_phase(family->members.items[j].recording) == RECORDING_FINISHING;
    }
    return finishing < MAX_FINISHING;
}

static void admit_visitors(struct recorder *recorder)
{
    struct visitor visitors[VISITORS_AT_ONCE];
    ssize_t size = read(recorder->visitors, visitors, sizeof visitors);
    for (size_t i = 0; size > 0 && i < recorder->families.count; i++)
        descendants_admit(recorder->families.items[i], visitors, (size_t)size / sizeof *visitors);
}

static void check_limits(struct recorder *recorder)
{
    recorder->memory_in_use = memory_in_use();
    if (recorder->memory_in_use > recorder->max_memory)
        stop_all(recorder, (struct ending){"limit", "the recorder reached its memory limit (--max-memory)"});
    if ((recorder->deadline && clock_now() >= recorder->deadline) ||
        (recorder->watched >= 0 && !is_alive(recorder->watched))) {
        recorder->deadline = 0;
        recorder_stop(recorder);
    }
}

static int step_ms(const struct recorder *recorder)
{
    uint64_t step = recorder->memory_in_use + TIGHT_MEMORY > recorder->max_memory ? TIGHT_STEP_MS : STEP_MS,
             now = clock_now();
    if (recorder->deadline)
        step = MIN(step, (MAX(recorder->deadline, now) - now) / MILLISECOND + 1);
    return (int)step;
}

struct listener {
    struct family *family;
    pid_t pid;
};

static bool wait_and_serve(struct recorder *recorder, int fd)
{
    ARRAY(struct pollfd) polled = {0};
    ARRAY(struct listener) listeners = {0};
    const int fixed[] = {[POLL_CALLER] = fd,
                         [POLL_CHANGES] = recorder->shared.changes,
                         [POLL_VISITORS] = has_room_for_visitors(recorder) ? recorder->visitors : -1};
    for (size_t i = 0; i < LENGTH_OF(fixed); i++)
        ARRAY_PUSH(&polled, (struct pollfd){fixed[i], POLLIN, 0});
    for (size_t i = 0; i < recorder->families.count; i++) {
        struct family *family = recorder->families.items[i];
        for (size_t j = 0; j <= family->members.count; j++) {
            const struct member *member = j ? &family->members.items[j - 1] : NULL;
            ARRAY_PUSH(&polled, (struct pollfd){member ? member->listener : family->listener, POLLIN, 0});
            ARRAY_PUSH(&listeners, (struct listener){family, member ? member->pid : family->pid});
        }
    }
    poll(polled.items, polled.count, step_ms(recorder));
    eventfd_read(recorder->shared.changes, &(eventfd_t){0});
    for (size_t i = 0; i < listeners.count; i++)
        if (polled.items[POLL_LISTENERS + i].revents)
            clients_accept(&recorder->clients, polled.items[POLL_LISTENERS + i].fd, listeners.items[i].family,
                           listeners.items[i].pid);
    if (polled.items[POLL_VISITORS].revents)
        admit_visitors(recorder);
    bool is_ready = polled.items[POLL_CALLER].revents;
    free(polled.items);
    free(listeners.items);
    return is_ready;
}

bool recorder_step(struct recorder *recorder, int fd)
{
    bool has_work = false;
    for (size_t i = 0; i < recorder->families.count; i++)
        has_work |= family_is_over(recorder->families.items[i]);
    bool is_ready = !has_work && wait_and_serve(recorder, fd);
    check_limits(recorder);
    for (size_t i = 0; i < recorder->families.count; i++)
        family_tend(recorder->families.items[i]);
    reach_verdict(recorder);
    for (size_t i = 0; i < recorder->families.count; i++) {
        struct family **families = recorder->families.items;
        if (settle(recorder, families[i])) {
            memmove(&families[i], &families[i + 1], (--recorder->families.count - i) * sizeof(struct family *));
            i--;
        }
    }
    return is_ready;
}

bool recorder_is_starting(const struct recorder *recorder)
{
    for (size_t i = 0; i < recorder->families.count; i++)
        if (!recorder->families.items[i]->has_started)
            return true;
    return false;
}

bool recorder_is_over(const struct recorder *recorder)
{
    return !recorder->families.count;
}

struct progress recorder_progress(const struct recorder *recorder)
{
    struct progress sum = {0};
    for (size_t i = 0; i < recorder->families.count; i++) {
        const struct family *family = recorder->families.items[i];
        for (size_t j = 0; j < family->members.count; j++) {
            struct progress one = recording_progress(family->members.items[j].recording);
            sum.totals.allocations += one.totals.allocations;
            sum.totals.live_bytes += one.totals.live_bytes;
            sum.file_size += one.file_size;
            sum.elapsed = MAX(sum.elapsed, one.elapsed);
        }
    }
    return sum;
}

const struct reply *recorder_greeting(const struct recorder *recorder)
{
    return &recorder->greeting;
}

const struct reply *recorder_farewell(const struct recorder *recorder)
{
    return &recorder->farewell;
}
