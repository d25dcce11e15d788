/* no_write_execute PROGRAM...: runs the program as systemd's MemoryDenyWriteExecute does. */
#include "tests/targets/hooking/common.h"

#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1, WRITE_EXECUTE = PROT_WRITE | PROT_EXEC };

int main(int argc, char **argv)
{
    REQUIRE(argc > 1);
    /* Before Linux 6.3 it takes a filter. */
    if (prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) != 0) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(mprotect), 1,
                         SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, PROT_EXEC));
        seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(mmap), 1,
                         SCMP_A2(SCMP_CMP_MASKED_EQ, WRITE_EXECUTE, WRITE_EXECUTE));
        REQUIRE(seccomp_load(filter) == 0);
    }
    return execv(argv[1], argv + 1);
}
