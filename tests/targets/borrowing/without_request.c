/*
 * without_request PROGRAM...: runs it as if on Linux before 5.13, which lacks PTRACE_GET_RSEQ_CONFIGURATION. With
 * NO_XSAVE, as if on a CPU without that.
 */
#include "common.h"

#include <elf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#ifdef NO_XSAVE
enum { ARGUMENT = 2, VALUE = NT_X86_XSTATE, FAILURE = ENODEV };
#else
enum { ARGUMENT = 0, VALUE = 0x420f, FAILURE = EIO };
#endif

int main(int argc, char **argv)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[ARGUMENT])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, VALUE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | FAILURE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    REQUIRE(argc >= 2 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH_OF(filter), filter}) == 0);
    REQUIRE(execv(argv[1], argv + 1) == 0);
}
