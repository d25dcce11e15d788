/*
 * busy MODE THREADS [PLUGIN]: that many threads, the main one among them, do nothing but the mode's step.
 * None ever waits for input. After a SIGUSR1 each must make another step before the program says "alive".
 */
#include "common.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static const char *plugin;
static const struct mode *mode;
static int thread_count;
static atomic_int roll_call, present;

static void allocate(size_t size)
{
    void *volatile block = malloc(size);
    free(block);
}

static void allocate_from_arena(void)
{
    allocate(60000);
}

static void allocate_by_mmap(void)
{
    allocate(64 << 20);
}

static void allocate_aligned(void)
{
    void *volatile block = aligned_alloc(4096, 8192);
    free(block);
}

static void load_plugin(void)
{
    void *handle = dlopen(plugin, RTLD_NOW);
    REQUIRE(handle && dlclose(handle) == 0);
}

static void fork_child(void)
{
    pid_t child = fork();
    if (!child)
        _exit(0);
    int status;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static int nap(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)object, (void)size, (void)context;
    usleep(20000);
    return 1;
}

static void sleep_in_callback(void)
{
    dl_iterate_phdr(nap, NULL);
}

static void *do_nothing(void *unused)
{
    return unused;
}

static void start_and_join(void)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void change_user(void)
{
    REQUIRE(syscall(SYS_gettid) != getpid() || setuid(getuid()) == 0);
}

static const struct mode modes[] = {
    {"arena", allocate_from_arena}, {"mmap", allocate_by_mmap}, {"aligned", allocate_aligned},
    {"dlopen", load_plugin},        {"fork", fork_child},       {"callback", sleep_in_callback},
    {"threads", start_and_join},    {"setuid", change_user},    {0},
};

static void call_roll(int signal)
{
    (void)signal;
    roll_call++;
}

static void *work(void *unused)
{
    for (int answered = 0;; mode->run()) {
        if (answered == roll_call)
            continue;
        answered++;
        mode->run();
        if (++present % thread_count == 0)
            say("alive");
    }
    return unused;
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 3);
    mode = find_mode(modes, argv[1]);
    thread_count = (int)strtol(argv[2], NULL, 10);
    plugin = argv[3];
    signal(SIGUSR1, call_roll);
    for (int i = 1; i < thread_count; i++)
        start_thread(work, NULL);
    say("ready");
    work(NULL);
}
