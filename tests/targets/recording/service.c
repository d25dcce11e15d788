/* Does what each line of its input says, and answers with a line. It allocates only where it is told to. */
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE __attribute__((noinline)) static void

static void *volatile kept;
static char **arguments;

static void say(const char *word, long number)
{
    char line[64];
    int length = number ? snprintf(line, sizeof line, "%ld\n", number) : snprintf(line, sizeof line, "%s\n", word);
    if (write(STDOUT_FILENO, line, (size_t)length) != length)
        abort();
}

SITE leak_blocks(long count)
{
    while (count--)
        kept = malloc(100);
}

SITE churn_blocks(long count)
{
    while (count--)
        free(kept = malloc(40));
}

/* These hardly compress. */
SITE churn_at_random(long count)
{
    while (count--)
        free(kept = malloc((size_t)random() % 1000));
}

SITE spike(long mebibytes)
{
    kept = malloc((size_t)mebibytes << 20);
    free(kept);
}

SITE descend(long depth) /* NOLINT(misc-no-recursion) */
{
    if (depth)
        descend(depth - 1);
    else
        leak_blocks(1);
    __asm__ volatile("");
}

/* Leaves 2 pages of the first mapping, 6 of the second, and a heap block that the allocator maps for itself. */
SITE map_pages(long page)
{
    size_t size = (size_t)page;
    char *first = mmap(NULL, 3 * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(first + size, size);
    kept = mremap(mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size, 6 * size, MREMAP_MAYMOVE);
    munmap(mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0), size);
    kept = malloc(1 << 20);
}

static void *shelf[256];

/* Blocks are allocated, resized and freed by whichever thread takes them from the shelf. */
static void *trade_blocks(void *count)
{
    unsigned seed = (unsigned)gettid();
    for (long i = (long)count; i--;) {
        size_t size = (size_t)rand_r(&seed) % 3000;
        void **place = &shelf[rand_r(&seed) % 256];
        void *block = __atomic_exchange_n(place, NULL, __ATOMIC_ACQ_REL);
        block = i % 3 ? realloc(block, size + 1) : (free(block), malloc(size));
        free(__atomic_exchange_n(place, block, __ATOMIC_ACQ_REL));
    }
    return NULL;
}

SITE trade(long count)
{
    pthread_t threads[4];
    for (size_t i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, trade_blocks, (void *)count);
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < 256; i++) {
        free(shelf[i]);
        shelf[i] = NULL;
    }
}

SITE fork_children(long count)
{
    while (count--) {
        if (fork() == 0) {
            leak_blocks(7);
            exit(0);
        }
        wait(NULL);
    }
}

SITE spawn_true(long count)
{
    while (count--) {
        posix_spawn(NULL, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ);
        wait(NULL);
    }
}

/* A child that leaks and answers at each SIGUSR1. */
static pid_t start_worker(void)
{
    sigset_t wake;
    sigemptyset(&wake);
    sigaddset(&wake, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wake, NULL);
    pid_t worker = fork();
    if (worker == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int number; worker == 0 && sigwait(&wake, &number) == 0;) {
        leak_blocks(5);
        say("done", 0);
    }
    return worker;
}

static void stay_in_handler(int number)
{
    say("done", 0);
    sigwait(&(sigset_t){0}, &number);
}

static pid_t daemonise(void)
{
    for (int forks = 0; forks < 2; forks++) {
        if (fork())
            exit(0);
        setsid();
    }
    return getpid();
}

static const struct {
    const char *name;
    void (*run)(long);
} jobs[] = {{"leak", leak_blocks}, {"churn", churn_blocks}, {"random", churn_at_random},
            {"spike", spike},      {"descend", descend},    {"map", map_pages},
            {"trade", trade},      {"fork", fork_children}, {"spawn", spawn_true}};

static void obey(char *line)
{
    const char *verb = strsep(&line, " ");
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++)
        if (line && strcmp(verb, jobs[i].name) == 0)
            jobs[i].run(strtol(line, NULL, 10));
    if (strcmp(verb, "name") == 0)
        prctl(PR_SET_NAME, line);
    if (strcmp(verb, "hang") == 0 && signal(SIGUSR2, stay_in_handler) != SIG_ERR)
        raise(SIGUSR2);
    if (strcmp(verb, "exec") == 0)
        execve(line ? line : arguments[0], arguments, environ);
    if (strcmp(verb, "exec-bare") == 0)
        execve(arguments[0], arguments, (char *[]){NULL});
    say("done", strcmp(verb, "worker") == 0   ? start_worker()
                : strcmp(verb, "daemon") == 0 ? daemonise()
                : strcmp(verb, "pid") == 0    ? getpid()
                                              : 0);
}

int main(int argc, char **argv)
{
    (void)argc;
    arguments = argv;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    say("ready", 0);
    char line[4096];
    for (size_t length = 0; length < sizeof line && read(STDIN_FILENO, &line[length], 1) == 1;) {
        if (line[length++] == '\n') {
            line[length - 1] = '\0';
            obey(line);
            length = 0;
        }
    }
}
