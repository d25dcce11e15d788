/*
 * A service that grows in the way that each line of input asks for: "WAY KIB". Every request also makes an ordinary
 * allocation, so that no trace is empty. As "growing_service WAY KIB" it serves one request and ends.
 */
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

static void by_lasting_child(size_t kib)
{
    int done[2];
    char byte = 0;
    if (pipe(done) != 0)
        abort();
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, 9);
        by_malloc(kib);
        while (write(done[1], &byte, 1) == 1)
            pause();
    }
    if (read(done[0], &byte, 1) != 1)
        abort();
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

static void serve(const char *way, size_t amount)
{
    static const struct {
        const char *name;
        void (*grow)(size_t amount);
    } ways[] = {{"malloc", by_malloc},
                {"pointer", by_stored_pointer},
                {"mmap", by_mmap},
                {"shared", by_shared_mmap},
                {"sbrk", by_sbrk},
                {"tiny", by_tiny_blocks},
                {"spikes", by_mmap_between_spikes},
                {"fragment", fragment},
                {"arenas", fragment_on_threads},
                {"brief-child", by_brief_child},
                {"lasting-child", by_lasting_child},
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
        serve(argv[1], strtoul(argv[2], NULL, 10));
        return 0;
    }
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setlinebuf(stdout);
    puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin); puts("done")) {
        char *amount = line, *way = strsep(&amount, " \n");
        serve(way, strtoul(amount, NULL, 10));
    }
    return 0;
}
