/*
 * confined MODE [ARGUMENT]: gets into the mode's predicament and says "ready". For each line that it then hears, it
 * leaks ten blocks from leak_blocks() and says "leaked".
 */
#include "common.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { SMALL_STACK = 16384, CANARY = 0x5a };

static const char *argument;
static void *volatile last_block;

__attribute__((noinline)) void leak_blocks(void)
{
    for (int i = 0; i < 10; i++)
        last_block = malloc(1000);
}

#ifdef MALLOC_CALLS
void *__libc_malloc(size_t size);

void *malloc(size_t size)
{
    syscall(MALLOC_CALLS);
    return __libc_malloc(size);
}
#endif

static void serve(void)
{
    say("ready");
    while (hear()) {
        leak_blocks();
        say("leaked");
    }
}

static void *serve_and_exit(void *unused)
{
    serve();
    _exit(0);
    return unused;
}

static void after_main_thread(void)
{
    start_thread(serve_and_exit, NULL);
    pthread_exit(NULL);
}

static void beside_main_thread(void)
{
    start_thread(serve_and_exit, NULL);
    for (;;)
        pause();
}

static void on_small_stack(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    REQUIRE(pthread_attr_setstacksize(&attributes, SMALL_STACK) == 0);
    start_thread(serve_and_exit, &attributes);
    pthread_exit(NULL);
}

/* The coroutine waits near the end of its stack, with live data right below. */
static void wait_deep_in_coroutine(void)
{
    volatile char *used = __builtin_alloca(SMALL_STACK - 2048);
    used[0] = 0;
    hear();
}

static void on_coroutine_stack(void)
{
    static struct {
        char neighbour[SMALL_STACK], stack[SMALL_STACK];
    } memory;
    memset(memory.neighbour, CANARY, sizeof memory.neighbour);
    /* Binding read lazily would take more stack than the coroutine has left. */
    REQUIRE(read(STDIN_FILENO, memory.stack, 0) == 0);
    ucontext_t scheduler, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = memory.stack, .ss_size = sizeof memory.stack};
    coroutine.uc_link = &scheduler;
    makecontext(&coroutine, wait_deep_in_coroutine, 0);
    say("ready");
    swapcontext(&scheduler, &coroutine);
    for (size_t i = 0; i < sizeof memory.neighbour; i++)
        REQUIRE(memory.neighbour[i] == CANARY);
    leak_blocks();
    say("leaked");
    hear();
}

/* After the first line, it waits for the second in a call that heapattach does not know, and so will not interrupt. */
static void in_unknown_wait(void)
{
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    say("ready");
    hear();
    say("waiting");
    REQUIRE(tee(STDIN_FILENO, ends[1], 1, 0) == 1 && hear());
    leak_blocks();
    serve();
}

static void not_dumpable(void)
{
    REQUIRE(prctl(PR_SET_DUMPABLE, 0) == 0);
    serve();
}

static void limit(enum __rlimit_resource resource, rlim_t value)
{
    REQUIRE(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

static void out_of_descriptors(void)
{
    limit(RLIMIT_NOFILE, 3 + strtoul(argument, NULL, 10));
    serve();
}

static void out_of_address_space(void)
{
    leak_blocks();
    unsigned long pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    REQUIRE(statm && fscanf(statm, "%lu", &pages) == 1 && fclose(statm) == 0);
    limit(RLIMIT_AS, pages * (rlim_t)getpagesize() + strtoul(argument, NULL, 10));
    serve();
}

static void with_file_size_limit(void)
{
    limit(RLIMIT_FSIZE, strtoul(argument, NULL, 10));
    serve();
}

static void in_chroot(void)
{
    REQUIRE(chroot(argument) == 0 && chdir("/") == 0);
    serve();
}

static void install_filter(struct sock_filter *filter, unsigned short length)
{
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){length, filter}) == 0);
}

static void filter_call(unsigned action)
{
    /* Like an allow-list, it also kills for numbers that are no system call. */
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 1000, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)strtoul(argument, NULL, 10), 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    install_filter(filter, LENGTH_OF(filter));
}

static void killed_for_call(void)
{
    filter_call(SECCOMP_RET_KILL_PROCESS);
    serve();
}

static void killed_for_call_in_poll(void)
{
    filter_call(SECCOMP_RET_KILL_PROCESS);
    say("ready");
    REQUIRE(poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 3600 * 1000) == 1 && hear());
    serve();
}

static void denied_call(void)
{
    filter_call(SECCOMP_RET_ERRNO | EPERM);
    serve();
}

static void *filter_and_serve(void *unused)
{
    killed_for_call();
    _exit(0);
    return unused;
}

static void one_thread_killed_for_call(void)
{
    start_thread(filter_and_serve, NULL);
    for (;;)
        pause();
}

/* Kills for any call but those in the argument, a list of numbers, and for memory that is writable and executable. */
static void with_allow_list(void)
{
    struct sock_filter filter[256] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, PROT_WRITE | PROT_EXEC),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PROT_WRITE | PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    };
    unsigned short length = 8;
    for (char *rest = (char *)argument; *rest;) {
        unsigned number = (unsigned)strtoul(rest, &rest, 10);
        filter[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1);
        filter[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    }
    filter[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    install_filter(filter, length);
    serve();
}

static void in_strict_mode(void)
{
    leak_blocks();
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    serve();
    syscall(SYS_exit, 0);
}

static const struct mode modes[] = {
    {"plain", serve},
    {"after-main", after_main_thread},
    {"beside-main", beside_main_thread},
    {"small-stack", on_small_stack},
    {"coroutine", on_coroutine_stack},
    {"unknown-wait", in_unknown_wait},
    {"not-dumpable", not_dumpable},
    {"descriptors", out_of_descriptors},
    {"address-space", out_of_address_space},
    {"file-size", with_file_size_limit},
    {"chroot", in_chroot},
    {"kill-filter", killed_for_call},
    {"kill-filter-in-poll", killed_for_call_in_poll},
    {"deny-filter", denied_call},
    {"thread-filter", one_thread_killed_for_call},
    {"allow-list", with_allow_list},
    {"strict", in_strict_mode},
    {0},
};

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    argument = argv[2];
    find_mode(modes, argv[1])->run();
}
