/* Replaces clock_gettime by one that allocates, as libfaketime does. */
#include "tests/targets/hooking/common.h"

#include <sys/syscall.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
    free(KEEP(malloc(1)));
    return (int)syscall(SYS_clock_gettime, clock, now);
}
