/* life MODE: leaks 1,000 blocks, does something drastic, and leaks 1,000 more if it still can. */
#include "tests/targets/hooking/common.h"
#include "track/channel/channel.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

static void (*drastic)(void);
static char **arguments;
static char *const true_command[] = {"/bin/true", NULL};

FRAME static void leak(size_t size)
{
    for (int i = 0; i < 1000; i++)
        KEEP(malloc(size));
}

static void reuse_descriptors(void)
{
    for (int fd = 2; fd < 1024; fd++)
        close(fd);
    for (int fd = 2; fd < 64; fd++)
        REQUIRE(open("own", O_RDWR | O_CREAT | O_APPEND, 0600) == fd);
}

static void await(pid_t child)
{
    int status;
    REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void allocate_in(pid_t child)
{
    if (child == 0) {
        leak(702);
        exit(0);
    }
    await(child);
}

static void by_fork(void)
{
    allocate_in(fork());
}

static void by_clone(void)
{
    allocate_in((pid_t)syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, 0));
}

static void by_vfork(void)
{
    pid_t child = vfork();
    if (child == 0)
        _exit(execv(*true_command, true_command));
    await(child);
}

static void by_spawn(void)
{
    pid_t child;
    REQUIRE(posix_spawn(&child, *true_command, NULL, NULL, true_command, environ) == 0);
    await(child);
}

static void daemonise(void)
{
    REQUIRE(daemon(1, 1) == 0);
}

static void replace_program(void)
{
    execv("/proc/self/exe", arguments);
}

static void be_killed(void)
{
    raise(SIGKILL);
}

static void be_killed_after_vfork(void)
{
    pid_t child = vfork();
    if (child == 0)
        _exit(0);
    await(child);
    be_killed();
}

static void crash(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    *KEEP((volatile char *)NULL) = 0;
}

static void leave_at_once(void)
{
    _exit(0);
}

static void grow_and_exit(void)
{
    KEEP(memset(KEEP(malloc(8 << 20)), 1, 8 << 20));
    exit(0);
}

static struct channel *find_channel(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    while (fgets(line, sizeof line, maps) && !(strstr(line, "/memfd:heapattach ") && strstr(line, " 00000000 "))) {
    }
    REQUIRE(!feof(maps));
    return (struct channel *)strtoul(line, NULL, 16);
}

/* Overwrites the part that the second argument names with the byte in the third, and goes on allocating. */
static void scribble(void)
{
#define PART(name) #name, offsetof(struct channel, name), sizeof(((struct channel *)NULL)->name)
    static const struct {
        const char *name;
        size_t offset, size;
    } parts[] = {{"all", 0, 16 << 20}, {PART(alive_flag)}, {PART(chunk_in_use)}, {PART(slots)}, {PART(state)}};
    /* A mapping of its own, since the library's goes when the recorder gives up. */
    char *channel = mremap(find_channel(), 0, CHANNEL_FILE_SIZE, MREMAP_MAYMOVE);
    for (size_t i = 0; i < LENGTH_OF(parts); i++)
        if (strcmp(arguments[2], parts[i].name) == 0)
            memset(channel + parts[i].offset, atoi(arguments[3]), parts[i].size);
    leak(701);
}

static void work(void)
{
    leak(701);
    drastic();
    leak(701);
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        {"descriptors", reuse_descriptors},
        {"fork", by_fork},
        {"clone", by_clone},
        {"vfork", by_vfork},
        {"spawn", by_spawn},
        {"daemon", daemonise},
        {"exec", replace_program},
        {"kill", be_killed},
        {"vfork_then_kill", be_killed_after_vfork},
        {"crash", crash},
        {"_exit", leave_at_once},
        {"grow_and_exit", grow_and_exit},
        {"scribble", scribble},
        {0},
    };
    REQUIRE(argc >= 2);
    arguments = argv;
    drastic = find_mode(modes, argv[1])->run;
    return serve(drastic == scribble ? scribble : work);
}
