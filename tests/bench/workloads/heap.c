/*
 * Synthetic loads on the heap. Each says "ready", waits for a line, works, says "done", and waits for another line.
 *
 *   heap churn THREADS PAIRS DEPTH BRANCHINGS   each thread replaces random blocks, from 4^BRANCHINGS stacks
 *   heap hoard BLOCKS                           keeps them all; "done" is followed by the longest gap and wait
 *   heap pace                                   two threads that nap; "done" follows a line, with their longest gaps
 *
 * With HEAP_LIBRARY and HEAP_TRACE set, it records itself through the C API.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#define OWN_FRAME __attribute__((noinline))
#define AFTER_CALL(tag) __asm__ volatile("# " #tag ::: "memory")

enum { MAX_THREADS = 4096, SLOTS = 4096 };

struct churner {
    uint64_t dice;
    size_t slot_count;
    void *slots[];
};

static long thread_count, pairs, depth, branchings;
static pthread_barrier_t together;
static atomic_bool is_over;

static void await_line(void)
{
    fflush(stdout);
    for (int letter = 0; letter != '\n' && letter != EOF;)
        letter = getchar();
}

typedef void branch(struct churner *churner, uint64_t dice, long left);
static branch north, east, south, west;
static branch *const compass[] = {north, east, south, west};

#define BRANCH(name)                                                              \
    OWN_FRAME static void name(struct churner *churner, uint64_t dice, long left) \
    {                                                                             \
        if (left > 1) {                                                           \
            compass[dice % 4](churner, dice / 4, left - 1);                       \
        } else {                                                                  \
            void **slot = &churner->slots[dice / 8 & (churner->slot_count - 1)];  \
            free(*slot);                                                          \
            *slot = malloc((size_t)16 << dice % 8);                               \
        }                                                                         \
        AFTER_CALL(name);                                                         \
    }
BRANCH(north)
BRANCH(east)
BRANCH(south)
BRANCH(west)

OWN_FRAME static void dive(struct churner *churner, long left)
{
    for (long pair = 0; !left && pair < pairs; pair++) {
        churner->dice = churner->dice * 6364136223846793005 + 1442695040888963407;
        uint64_t dice = churner->dice >> 20;
        compass[dice % 4](churner, dice / 4, branchings);
    }
    if (left)
        dive(churner, left - 1);
    AFTER_CALL(dive);
}

static void *churn(void *seed)
{
    size_t slot_count = thread_count > 64 ? 4 : SLOTS;
    struct churner *churner = calloc(1, sizeof *churner + slot_count * sizeof(void *));
    *churner = (struct churner){(uintptr_t)seed + 1, slot_count};
    dive(churner, depth);
    pthread_barrier_wait(&together);
    pthread_barrier_wait(&together);
    return churner;
}

static void run_churn(void)
{
    static pthread_t threads[MAX_THREADS];
    pthread_barrier_init(&together, NULL, (unsigned)thread_count + 1);
    for (long i = 0; i < thread_count; i++)
        pthread_create(&threads[i], NULL, churn, (void *)i);
    pthread_barrier_wait(&together);
    puts("done");
    await_line();
    pthread_barrier_wait(&together);
    for (long i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
}

/* In milliseconds. A wait is a gap in which the thread slept. Other gaps are the scheduler's, or a hypervisor's. */
struct gaps {
    double before, longest, longest_wait;
    long sleeps;
};

static void note_gap(struct gaps *gaps)
{
    enum { OF_THREAD = 1 };
    struct rusage usage;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    getrusage(OF_THREAD, &usage);
    double now = (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
    double gap = gaps->before > 0 ? now - gaps->before : 0;
    if (gap > gaps->longest)
        gaps->longest = gap;
    if (gap > gaps->longest_wait && usage.ru_nvcsw != gaps->sleeps)
        gaps->longest_wait = gap;
    gaps->before = now;
    gaps->sleeps = usage.ru_nvcsw;
}

static void run_hoard(long count)
{
    static void *volatile latest;
    struct gaps gaps = {0};
    for (long i = 0; i < count; i++) {
        void **block = malloc(16 + (size_t)i % 4 * 8);
        *block = latest;
        latest = block;
        if (i % 4096 == 0)
            note_gap(&gaps);
    }
    printf("done %f %f\n", gaps.longest, gaps.longest_wait);
    await_line();
}

static void *pace(void *gaps)
{
    for (; !is_over; note_gap(gaps))
        nanosleep(&(struct timespec){0, 50000}, NULL);
    return NULL;
}

static void run_pace(void)
{
    pthread_t threads[2];
    struct gaps gaps[2] = {0};
    pthread_create(&threads[0], NULL, pace, &gaps[0]);
    pthread_create(&threads[1], NULL, pace, &gaps[1]);
    await_line();
    is_over = 1;
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    printf("done %f %f\n", gaps[0].longest, gaps[1].longest);
}

int main(int argc, char **argv)
{
    const char *library = getenv("HEAP_LIBRARY");
    int (*start)(const char *) = library ? dlsym(dlopen(library, RTLD_NOW), "heapattach_start") : NULL;
    if (library && start(getenv("HEAP_TRACE")) != 0)
        return 1;
    puts("ready");
    await_line();
    if (argc == 6 && strcmp(argv[1], "churn") == 0) {
        thread_count = atol(argv[2]);
        pairs = atol(argv[3]);
        depth = atol(argv[4]);
        branchings = atol(argv[5]);
        run_churn();
    } else if (argc == 3 && strcmp(argv[1], "hoard") == 0) {
        run_hoard(atol(argv[2]));
    } else {
        run_pace();
    }
    return 0;
}
