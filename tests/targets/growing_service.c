/*
 * A service that grows in the way that each line of input asks for: "WAY KIB". Every request also makes an ordinary
 * allocation, so that no trace is empty. As "growing_service WAY KIB" it serves one request and ends.
 */
#include "tests/targets/hooking/common.h"

#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { KIB = 1024, THREADS = 4 };

static void *(*volatile stored_malloc)(size_t);
static void *volatile latest;
static char *program;

static void *touch(void *memory, size_t size)
{
    return latest = memset(memory, 1, size);
}

static void by_malloc(size_t kib)
{
    while (kib--)
        touch(malloc(KIB), KIB);
}

static void by_stored_pointer(size_t kib)
{
    while (kib--)
        touch(stored_malloc(KIB), KIB);
}

/* The tests name it as a pool's function. What it allocates is then not recorded, and it hands nothing out. */
FRAME void *hide_block(size_t size)
{
    touch(malloc(size), size);
    return NULL;
}

static void by_hidden_malloc(size_t kib)
{
    while (kib--)
        hide_block(KIB);
}

static void by_mmap(size_t kib)
{
    for (; kib >= 64; kib -= 64)
        touch(mmap(NULL, 64 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 64 * KIB);
}

static void by_shared_mmap(size_t kib)
{
    touch(mmap(NULL, kib * KIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), kib * KIB);
}

static void by_sbrk(size_t kib)
{
    for (; kib >= 4; kib -= 4)
        touch(sbrk(4 * KIB), 4 * KIB);
}

static void by_tiny_blocks(size_t count)
{
    while (count--)
        touch(malloc(1), 1);
}

/* A large block that goes back to the system hides each step of the leak. */
static void by_mmap_between_spikes(size_t kib)
{
    enum { SPIKE = 40 << 20, STEPS = 8 };
    for (size_t step = 0; step < STEPS; step++) {
        free(touch(malloc(SPIKE), SPIKE));
        by_mmap(kib / STEPS);
    }
}

/* The leak happens while a huge block is live, which is never touched. Many small ones come from the same stack. */
static void by_mmap_beside_buffer(size_t kib)
{
    enum { BLOCKS = 4096 };
    static void *volatile blocks[BLOCKS];
    for (volatile size_t i = 0; i < BLOCKS; i++)
        blocks[i] = malloc(i ? 64 : 1 << 30);
    by_mmap(kib);
    usleep(250000);
    for (size_t i = 0; i < BLOCKS; i++)
        free(blocks[i]);
}

/* Frees all but a few blocks, which keep the allocator from giving the rest back. */
static void fragment(size_t kib)
{
    void **blocks = calloc(kib, sizeof *blocks);
    for (size_t i = 0; i < kib; i++)
        blocks[i] = touch(malloc(KIB), KIB);
    for (size_t i = 0; i < kib; i++)
        if (i % KIB != KIB - 1)
            free(blocks[i]);
    free(blocks);
}

/* Requests that each need 4 MiB for a while. Between them they grow by this much in the given way. */
static void serve_requests(void (*grow)(size_t kib), size_t kib)
{
    enum { REQUESTS = 32, BLOCKS = 4096 };
    static void *blocks[BLOCKS];
    for (size_t request = 0; request < REQUESTS; request++) {
        for (size_t i = 0; i < BLOCKS; i++)
            blocks[i] = touch(malloc(KIB), KIB);
        grow(kib / REQUESTS);
        usleep(5000);
        for (size_t i = 0; i < BLOCKS; i++)
            free(blocks[i]);
    }
}

static void by_mmap_in_requests(size_t kib)
{
    serve_requests(by_mmap, kib);
}

static void by_hidden_malloc_in_requests(size_t kib)
{
    serve_requests(by_hidden_malloc, kib);
}

static void *allocate_for_ever(void *unused)
{
    for (;; usleep(10)) {
        void *volatile block = malloc(100);
        free(block);
    }
    return unused;
}

/* From now on the heap never stands still. */
static void keep_busy(size_t thread_count)
{
    for (pthread_t thread; thread_count--;)
        pthread_create(&thread, NULL, allocate_for_ever, NULL);
}

static void *fragment_and_stay(void *request)
{
    fragment(((size_t *)request)[0]);
    pthread_barrier_wait((pthread_barrier_t *)((size_t *)request)[1]);
    for (;;)
        pause();
}

/* One after the other, each in an arena of its own: together they keep far more than was ever live. */
static void fragment_on_threads(size_t kib)
{
    static pthread_barrier_t done;
    pthread_barrier_init(&done, NULL, 2);
    for (size_t i = 0; i < THREADS; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, fragment_and_stay, (size_t[]){kib / THREADS, (size_t)&done});
        pthread_barrier_wait(&done);
    }
}

static void by_brief_child(size_t kib)
{
    if (fork() == 0) {
        by_malloc(kib);
        exit(0);
    }
    wait(NULL);
}

/* The child says so on its standard output, once it has grown. */
static _Noreturn void report_and_stay(void)
{
    if (write(STDOUT_FILENO, "", 1) != 1)
        abort();
    for (;;)
        pause();
}

static void start_lasting_child(void (*grow)(size_t kib), size_t kib)
{
    int done[2];
    char byte;
    if (pipe(done) != 0)
        abort();
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, 9);
        dup2(done[1], STDOUT_FILENO);
        grow(kib);
        report_and_stay();
    }
    if (read(done[0], &byte, 1) != 1)
        abort();
}

static void by_lasting_child(size_t kib)
{
    start_lasting_child(by_malloc, kib);
}

/* It never calls malloc. */
static void by_mapping_child(size_t kib)
{
    start_lasting_child(by_mmap, kib);
}

/* It lives long enough to be found, never calls malloc, and ends. */
static void by_passing_child(size_t kib)
{
    if (fork() == 0) {
        usleep(300000);
        by_mmap(kib);
        _exit(0);
    }
    wait(NULL);
}

static void by_mmap_before_malloc(size_t kib)
{
    by_mmap(kib);
    by_malloc(1);
}

static void by_late_child(size_t kib)
{
    start_lasting_child(by_mmap_before_malloc, kib);
}

static void by_malloc_and_stay(size_t kib)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    by_malloc(kib);
    report_and_stay();
}

static void become_lasting_program(size_t kib)
{
    char size[32];
    snprintf(size, sizeof size, "%zu", kib);
    execl(program, program, "stay", size, NULL);
    abort();
}

static void by_lasting_program(size_t kib)
{
    start_lasting_child(become_lasting_program, kib);
}

static void spawn_and_wait(char **command)
{
    pid_t child;
    if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) != 0)
        abort();
    wait(NULL);
}

static void by_program(size_t kib)
{
    char size[32];
    snprintf(size, sizeof size, "%zu", kib);
    spawn_and_wait((char *[]){getenv("WORKER") ? getenv("WORKER") : program, "malloc", size, NULL});
}

static void run_helpers(size_t count)
{
    while (count--)
        spawn_and_wait((char *[]){"sh", "-c", ":", NULL});
}

static void serve_request(const char *way, size_t amount)
{
    static const struct {
        const char *name;
        void (*grow)(size_t amount);
    } ways[] = {{"malloc", by_malloc},
                {"pointer", by_stored_pointer},
                {"hidden", by_hidden_malloc},
                {"mmap", by_mmap},
                {"shared", by_shared_mmap},
                {"sbrk", by_sbrk},
                {"tiny", by_tiny_blocks},
                {"spikes", by_mmap_between_spikes},
                {"beside-buffer", by_mmap_beside_buffer},
                {"fragment", fragment},
                {"arenas", fragment_on_threads},
                {"brief-child", by_brief_child},
                {"lasting-child", by_lasting_child},
                {"mapping-child", by_mapping_child},
                {"passing-child", by_passing_child},
                {"late-child", by_late_child},
                {"lasting-program", by_lasting_program},
                {"stay", by_malloc_and_stay},
                {"mmap-requests", by_mmap_in_requests},
                {"hidden-requests", by_hidden_malloc_in_requests},
                {"busy", keep_busy},
                {"program", by_program},
                {"helpers", run_helpers}};
    free(touch(malloc(100), 100));
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        if (strcmp(ways[i].name, way) == 0)
            ways[i].grow(amount);
}

int main(int argc, char **argv)
{
    program = argv[0];
    stored_malloc = malloc;
    if (argc > 2) {
        serve_request(argv[1], strtoul(argv[2], NULL, 10));
        return 0;
    }
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setlinebuf(stdout);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin); puts("done")) {
        char *amount = line, *way = strsep(&amount, " \n");
        serve_request(way, strtoul(amount, NULL, 10));
    }
    return 0;
}
