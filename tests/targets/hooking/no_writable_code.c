/* no_writable_code PROGRAM...: runs the program under a filter that kills it for making code with mprotect. */
#include "tests/targets/hooking/common.h"

#include <seccomp.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    REQUIRE(argc > 1 && seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SCMP_SYS(mprotect), 1,
                                         SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, PROT_EXEC)) == 0);
    REQUIRE(seccomp_load(filter) == 0);
    return execv(argv[1], argv + 1);
}
