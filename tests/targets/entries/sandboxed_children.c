/* Forks children that enter a sandbox which no hook sees, and then call a pool. Each is at another place in a page. */
#include "tests/targets/hooking/common.h"

#include <alloca.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static long inline_syscall(long number, long first, long second, const void *third)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

FRAME void *take(size_t size, long b, long c, long d, long e, long f, long on_stack)
{
    return b + c + d + e + f == 20 && on_stack == 7 ? KEEP(malloc(size)) : NULL;
}

FRAME static void call_pool(size_t depth)
{
    static struct sock_filter only_exit[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    static const struct sock_fprog filter = {LENGTH_OF(only_exit), only_exit};
    REQUIRE(inline_syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    KEEP(alloca(depth));
    inline_syscall(SYS_exit, !take(24, 2, 3, 4, 5, 6, 7), 0, NULL);
}

static void fork_children(void)
{
    free(KEEP(malloc(24)));
    for (size_t depth = 16; depth <= 4096; depth += 16) {
        /* Unlike fork(), this calls nothing that a hook sees. */
        pid_t child = (pid_t)inline_syscall(SYS_fork, 0, 0, NULL);
        if (!child)
            call_pool(depth);
        int status;
        REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
}

int main(void)
{
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    return serve(fork_children);
}
