#include "attach/record/recorder.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"
#include "attach/record/common/messages.h"
#include "attach/record/control/saved_reply.h"
#include "attach/record/headroom.h"
#include "attach/record/requests.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_QUEUE_SIZE = 256 << 20, STEP_MS = 100, TIGHT_STEP_MS = 10, TIGHT_MEMORY = 128 << 20 };
/* With this many traces still to be completed, new children wait. That bounds memory however fast they come. */
enum { MAX_FINISHING = 16, OFFERS_AT_ONCE = 4096 };
enum { MAX_ARENAS = 4 };
enum { POLL_CALLER, POLL_CHANGES, POLL_OFFERS, POLL_LISTENERS };

struct recorder {
    struct session_context context;
    int offers; /* The pipe's reading end. */
    ARRAY(struct process_tree *) trees;
    _Atomic uint32_t start_decision;
    request_list requests;
    enum recorder_phase { RECORDER_STARTING, RECORDER_RECORDING } phase;
    bool has_work; /* The next step must not wait. */
    uint64_t max_memory, memory_in_use;
    uint64_t deadline; /* Or 0. */
    int watched;       /* The /proc folder of the process of --until-exit, or -1. */
    struct reply start_reply, end_reply;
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
    /* Each ptrace stop sends one, which would make a call on a socket with a timeout fail. */
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    dprintf(score, "1000");
    close(score);
    /* Each arena reserves 64 MiB, and there would be eight for each processor. */
    mallopt(M_ARENA_MAX, MAX_ARENAS);
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
}

struct recorder *recorder_create(const struct recording_options *options, struct error *error)
{
    int watched = options->until_exit ? open_watched(options->until_exit) : -1, offers[2];
    if (options->until_exit && !is_alive(watched)) {
        error_set(error, "--until-exit: there is no process %d", options->until_exit);
        return NULL;
    }
    prepare_own_process();
    saved_reply_remove_old();
    int changes = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (changes < 0 || pipe2(offers, O_CLOEXEC | O_NONBLOCK) != 0) {
        error_set(error, "cannot start the recorder: %m");
        return NULL;
    }
    struct recorder *recorder = xcalloc(1, sizeof *recorder);
    recorder->start_decision = START_APPROVED;
    recorder->has_work = true;
    recorder->watched = watched;
    recorder->offers = offers[0];
    recorder->max_memory = options->max_memory ? options->max_memory : memory_headroom() / 2;
    recorder->context = (struct session_context){
        .options = options,
        .symbols = symbol_cache_create(options->hooks.debug_dirs, options->hooks.debug_dir_count),
        .queue_size = MIN(MAX_QUEUE_SIZE, recorder->max_memory / 4),
        .start_decision = &recorder->start_decision,
        .offers = offers[1],
        .changes = changes,
    };
    symbol_cache_limit_memory(recorder->context.symbols, recorder->max_memory / 4);
    reply_init(&recorder->start_reply);
    reply_init(&recorder->end_reply);
    return recorder;
}

void recorder_destroy(struct recorder *recorder)
{
    symbol_cache_destroy(recorder->context.symbols);
    reply_deinit(&recorder->start_reply);
    reply_deinit(&recorder->end_reply);
    free(recorder->trees.items);
    free(recorder->requests.items);
    free(recorder);
}

void recorder_attach(struct recorder *recorder, const pid_t *pids, size_t count)
{
    bool are_ready = true;
    for (size_t i = 0; i < count; i++) {
        ARRAY_PUSH(&recorder->trees, tree_prepare(&recorder->context, pids[i]));
        are_ready &= recorder->trees.items[i]->phase != TREE_FAILED;
    }
    recorder->start_decision = count > 1 ? START_PENDING : START_APPROVED;
    for (size_t i = 0; are_ready && i < count; i++)
        tree_attach(recorder->trees.items[i]);
}

bool recorder_await(struct recorder *recorder, pid_t child, const char *program, int offer_file)
{
    struct process_tree *tree = tree_await(&recorder->context, child, program, offer_file);
    ARRAY_PUSH(&recorder->trees, tree);
    return tree->phase != TREE_FAILED;
}

static void stop_all(struct recorder *recorder, struct ending ending)
{
    for (size_t i = 0; i < recorder->trees.count; i++) {
        struct process_tree *tree = recorder->trees.items[i];
        recorder->has_work |= !tree->is_asked_to_stop;
        tree_stop(tree, tree->pid, ending);
    }
}

void recorder_stop(struct recorder *recorder)
{
    stop_all(recorder, (struct ending){END_DETACHED, NULL});
}

/* Of several named processes, either all are recorded or none is. */
static void decide_on_start(struct recorder *recorder)
{
    bool has_failure = false, are_live = true;
    for (size_t i = 0; i < recorder->trees.count; i++) {
        has_failure |= recorder->trees.items[i]->phase == TREE_FAILED;
        are_live &= recorder->trees.items[i]->phase != TREE_CONNECTING;
    }
    if (has_failure) {
        recorder->start_decision = START_CALLED_OFF;
        reply_worsen(&recorder->start_reply, RESULT_FAILED);
        recorder_stop(recorder);
    } else if (are_live && recorder->start_decision == START_PENDING) {
        recorder->start_decision = START_APPROVED;
    } else {
        return;
    }
    futex_wake(&recorder->start_decision, INT32_MAX);
}

/* What a --detach finds if we are killed. Our own end replaces it. */
static void save_reply_for_kill(const struct process_tree *tree)
{
    struct reply reply;
    reply_init(&reply);
    reply_append(&reply, &tree->end_reply);
    message_recorder_was_killed(reply.remarks, tree->pid);
    reply.result = RESULT_INCOMPLETE;
    saved_reply_write(tree->pid, tree->start_time, &reply);
    reply_deinit(&reply);
}

static void finish_starting(struct recorder *recorder)
{
    for (size_t i = 0; i < recorder->trees.count; i++)
        if (recorder->trees.items[i]->phase < TREE_RECORDING)
            return;
    for (size_t i = 0; i < recorder->trees.count; i++) {
        const struct process_tree *tree = recorder->trees.items[i];
        if (recorder->start_decision == START_APPROVED || tree->phase == TREE_FAILED)
            reply_append(&recorder->start_reply, &tree->start_reply);
        if (recorder->start_decision == START_APPROVED && tree->phase == TREE_RECORDING)
            save_reply_for_kill(tree);
    }
    if (recorder->context.options->duration)
        recorder->deadline = clock_now() + recorder->context.options->duration;
    recorder->phase = RECORDER_RECORDING;
}

static void remove_tree(struct recorder *recorder, size_t index)
{
    struct process_tree **trees = recorder->trees.items, *tree = trees[index];
    /* In this order, a --detach finds the recorder or its saved reply. */
    if (tree->counts.traces && recorder->start_decision == START_APPROVED)
        saved_reply_write(tree->pid, tree->start_time, &tree->end_reply);
    close(tree->control_socket);
    tree->control_socket = -1;
    requests_answer(&recorder->requests, tree);
    reply_append(&recorder->end_reply, &tree->end_reply);
    tree_destroy(tree);
    memmove(&trees[index], &trees[index + 1], (--recorder->trees.count - index) * sizeof(struct process_tree *));
}

static bool has_room_for_offers(const struct recorder *recorder)
{
    size_t finishing = 0;
    for (size_t i = 0; i < recorder->trees.count; i++) {
        const struct process_tree *tree = recorder->trees.items[i];
        for (size_t j = 0; j < tree->members.count; j++) {
            enum session_phase phase = session_phase(tree->members.items[j].session);
            finishing += phase > SESSION_LIVE && phase < SESSION_ENDED;
        }
    }
    return finishing < MAX_FINISHING;
}

static void admit_offers(struct recorder *recorder)
{
    struct channel_offer offers[OFFERS_AT_ONCE];
    ssize_t size = read(recorder->offers, offers, sizeof offers);
    for (size_t i = 0; size > 0 && i < recorder->trees.count; i++)
        tree_take_offers(recorder->trees.items[i], offers, (size_t)size / sizeof *offers);
}

static void check_limits(struct recorder *recorder)
{
    recorder->memory_in_use = memory_in_use();
    if (recorder->memory_in_use > recorder->max_memory)
        stop_all(recorder, (struct ending){END_LIMIT, MESSAGE_MEMORY_LIMIT});
    if (headroom_lacks_address_space())
        stop_all(recorder, (struct ending){END_LIMIT, MESSAGE_ADDRESS_SPACE_LIMIT});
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

struct control_source {
    struct process_tree *tree;
    pid_t pid;
};

static bool wait_and_serve(struct recorder *recorder, int fd)
{
    ARRAY(struct pollfd) polled = {0};
    ARRAY(struct control_source) listeners = {0};
    const int fixed[] = {[POLL_CALLER] = fd,
                         [POLL_CHANGES] = recorder->context.changes,
                         [POLL_OFFERS] = has_room_for_offers(recorder) ? recorder->offers : -1};
    for (size_t i = 0; i < LENGTH_OF(fixed); i++)
        ARRAY_PUSH(&polled, (struct pollfd){fixed[i], POLLIN, 0});
    for (size_t i = 0; i < recorder->trees.count; i++) {
        struct process_tree *tree = recorder->trees.items[i];
        for (size_t j = 0; j <= tree->members.count; j++) {
            const struct tree_member *member = j ? &tree->members.items[j - 1] : NULL;
            ARRAY_PUSH(&polled, (struct pollfd){member ? member->control_socket : tree->control_socket, POLLIN, 0});
            ARRAY_PUSH(&listeners, (struct control_source){tree, member ? member->pid : tree->pid});
        }
    }
    poll(polled.items, polled.count, step_ms(recorder));
    eventfd_read(recorder->context.changes, &(eventfd_t){0});
    for (size_t i = 0; i < listeners.count; i++)
        if (polled.items[POLL_LISTENERS + i].revents)
            requests_accept(&recorder->requests, polled.items[POLL_LISTENERS + i].fd, listeners.items[i].tree,
                            listeners.items[i].pid);
    if (polled.items[POLL_OFFERS].revents)
        admit_offers(recorder);
    bool is_ready = polled.items[POLL_CALLER].revents;
    free(polled.items);
    free(listeners.items);
    return is_ready;
}

/* Returns whether a tree has moved on to another phase, from which it may be able to go further at once. */
static bool update_trees(struct recorder *recorder)
{
    bool has_moved = false;
    for (size_t i = 0; i < recorder->trees.count; i++) {
        struct process_tree *tree = recorder->trees.items[i];
        enum tree_phase before = tree->phase;
        tree_update(tree);
        has_moved |= tree->phase != before;
    }
    return has_moved;
}

bool recorder_step(struct recorder *recorder, int fd)
{
    bool is_ready = !recorder->has_work && wait_and_serve(recorder, fd);
    check_limits(recorder);
    recorder->has_work = update_trees(recorder);
    decide_on_start(recorder);
    if (recorder->phase == RECORDER_STARTING)
        finish_starting(recorder);
    for (size_t i = recorder->trees.count; i-- > 0;)
        if (!tree_is_over(recorder->trees.items[i]))
            requests_answer(&recorder->requests, recorder->trees.items[i]);
    for (size_t i = 0; i < recorder->trees.count && recorder->phase == RECORDER_RECORDING;) {
        if (tree_is_over(recorder->trees.items[i]))
            remove_tree(recorder, i);
        else
            i++;
    }
    return is_ready;
}

bool recorder_is_starting(const struct recorder *recorder)
{
    return recorder->phase == RECORDER_STARTING;
}

bool recorder_is_over(const struct recorder *recorder)
{
    return !recorder->trees.count;
}

struct trace_progress recorder_progress(const struct recorder *recorder)
{
    struct trace_progress sum = {0};
    for (size_t i = 0; i < recorder->trees.count; i++) {
        const struct process_tree *tree = recorder->trees.items[i];
        for (size_t j = 0; j < tree->members.count; j++) {
            struct trace_progress one = session_progress(tree->members.items[j].session);
            sum.totals.allocations += one.totals.allocations;
            sum.totals.live_bytes += one.totals.live_bytes;
            sum.file_size += one.file_size;
            sum.elapsed = MAX(sum.elapsed, one.elapsed);
        }
    }
    return sum;
}

const struct reply *recorder_start_reply(const struct recorder *recorder)
{
    return &recorder->start_reply;
}

const struct reply *recorder_end_reply(const struct recorder *recorder)
{
    return &recorder->end_reply;
}
