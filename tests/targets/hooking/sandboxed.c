/* sandboxed SANDBOX WHERE: on a line of input, leaks 1,000 blocks, enters a sandbox, and goes on allocating there. */
#include "tests/targets/hooking/common.h"

#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <seccomp.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void (*enter_sandbox)(void);

FRAME static void leak(void)
{
    for (int i = 0; i < 1000; i++)
        KEEP(malloc(701));
}

/* From a stack that the hooks have not met before. */
FRAME static void churn(int count)
{
    while (count--)
        free(KEEP(malloc(64)));
}

static void load_with_libseccomp(uint32_t otherwise, uint32_t action, const int *calls, size_t count)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);
    REQUIRE(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) == 0);
    for (size_t i = 0; i < count; i++)
        REQUIRE(seccomp_rule_add(filter, action, calls[i], 0) == 0);
    REQUIRE(seccomp_load(filter) == 0);
}

static void allow_few(void)
{
    static const int calls[] = {SYS_read, SYS_write, SYS_exit, SYS_exit_group, SYS_brk};
    load_with_libseccomp(SCMP_ACT_KILL_PROCESS, SCMP_ACT_ALLOW, calls, LENGTH_OF(calls));
}

static void forbid(int call)
{
    load_with_libseccomp(SCMP_ACT_ALLOW, SCMP_ACT_KILL_PROCESS, &call, 1);
}

static void forbid_reboot(void)
{
    forbid(SYS_reboot);
}

static void forbid_memfd(void)
{
    forbid(SYS_memfd_create);
}

static void forbid_ppoll(void)
{
    forbid(SYS_ppoll);
}

/* As systemd's MemoryDenyWriteExecute= and RestrictAddressFamilies= do. */
static void limit_arguments(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    struct scmp_arg_cmp is_code = SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, PROT_EXEC);
    REQUIRE(seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SYS_mmap, 1, is_code) == 0);
    REQUIRE(seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SYS_mprotect, 1, is_code) == 0);
    REQUIRE(seccomp_rule_add(filter, SCMP_ACT_ERRNO(1), SYS_socket, 1, SCMP_A0(SCMP_CMP_GT, 2, 0)) == 0);
    REQUIRE(seccomp_load(filter) == 0);
}

static void load_by_syscall(struct sock_filter *code, unsigned short length)
{
    REQUIRE(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){length, code}) == 0);
}

/* As OpenSSH does, it allows only some operations of futex. */
static void limit_futex(void)
{
    struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                 BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_futex, 0, 3),
                                 BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
                                 BPF_JUMP(BPF_JMP | BPF_JSET, FUTEX_PRIVATE_FLAG, 1, 0),
                                 BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
                                 BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    load_by_syscall(code, LENGTH_OF(code));
}

/* As Chromium does, it looks at where a call comes from. The answer lies in a register, and is the same everywhere. */
static void look_at_caller(void)
{
    struct sock_filter code[] = {BPF_STMT(BPF_LDX | BPF_IMM, SECCOMP_RET_ALLOW),
                                 BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, instruction_pointer)),
                                 BPF_JUMP(BPF_JMP | BPF_JEQ, 0x1234, 0, 1),
                                 BPF_STMT(BPF_RET, SECCOMP_RET_LOG),
                                 BPF_STMT(BPF_MISC | BPF_TXA, 0),
                                 BPF_STMT(BPF_RET | BPF_A, 0)};
    load_by_syscall(code, LENGTH_OF(code));
}

/* Lets the program's own futex calls through, and little else. */
static struct sock_fprog *small_filter(void)
{
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
    static struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                        ALLOW(SYS_read),
                                        ALLOW(SYS_write),
                                        ALLOW(SYS_exit_group),
                                        ALLOW(SYS_futex),
                                        ALLOW(SYS_brk),
                                        ALLOW(SYS_clock_gettime),
                                        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    static struct sock_fprog program = {LENGTH_OF(code), code};
    return &program;
}

static void by_prctl(void)
{
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, small_filter()) == 0);
}

static void by_syscall(void)
{
    REQUIRE(syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, small_filter()) == 0);
}

static void by_instruction(void)
{
    long result = SYS_seccomp;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(small_filter())
                     : "rcx", "r11", "memory");
    REQUIRE(result == 0);
}

static void be_strict(void)
{
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
}

static void stop_clock(void)
{
    REQUIRE(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0);
}

static _Noreturn void leave(void)
{
    if (enter_sandbox == be_strict)
        syscall(SYS_exit, 0);
    exit(0);
}

static void in_self(void)
{
    enter_sandbox();
    churn(300000);
    say("done");
    while (hear()) {
        churn(300000);
        say("done");
    }
    leave();
}

static atomic_int running_threads;

static void *churn_for_ever(void *unused)
{
    churn(1000);
    for (running_threads++;;) {
        churn(1000);
        /* Takes every thread through the hooks' slow path. */
        if (enter_sandbox == forbid_reboot)
            pthread_setname_np(pthread_self(), "churning");
    }
    return unused;
}

static void among_threads(void)
{
    for (int i = 0; i < 4; i++)
        REQUIRE(pthread_create(&(pthread_t){0}, NULL, churn_for_ever, NULL) == 0);
    while (running_threads < 4)
        sched_yield();
    in_self();
}

static void *churn_in_sandbox(void *unused)
{
    in_self();
    return unused;
}

static void in_other_thread(void)
{
    REQUIRE(pthread_create(&(pthread_t){0}, NULL, churn_in_sandbox, NULL) == 0);
    churn_for_ever(NULL);
}

static void in_child(void (*work)(void))
{
    pid_t child = fork();
    if (child == 0)
        work();
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    say("done");
    while (hear())
        say("done");
}

static void churn_and_leave(void)
{
    enter_sandbox();
    churn(1000);
    leave();
}

static void run_program(void)
{
    enter_sandbox();
    execl("/proc/self/exe", "sandboxed", NULL);
}

static void in_fork(void)
{
    in_child(churn_and_leave);
}

static void in_program(void)
{
    in_child(run_program);
}

int main(int argc, char **argv)
{
    static const struct mode sandboxes[] = {
        {"libseccomp", allow_few},
        {"prctl", by_prctl},
        {"syscall", by_syscall},
        {"instruction", by_instruction},
        {"strict", be_strict},
        {"tsc", stop_clock},
        {"harmless", forbid_reboot},
        {"no_memfd", forbid_memfd},
        {"no_ppoll", forbid_ppoll},
        {"arguments", limit_arguments},
        {"futex", limit_futex},
        {"caller", look_at_caller},
        {0},
    };
    static const struct mode places[] = {
        {"self", in_self}, {"threads", among_threads}, {"one_thread", in_other_thread},
        {"fork", in_fork}, {"exec", in_program},       {0},
    };
    if (argc == 1) {
        leak();
        return 0;
    }
    enter_sandbox = find_mode(sandboxes, argv[1])->run;
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    churn(1);
    say("ready");
    REQUIRE(hear());
    leak();
    find_mode(places, argv[2])->run();
}
