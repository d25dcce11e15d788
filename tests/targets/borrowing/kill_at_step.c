/*
 * Preloaded into heapattach, this kills it after the ptrace request that brings a count to zero. The count is in the
 * file that STEPS_LEFT names, so that several commands and their recorders share it.
 */
#include "common.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

static atomic_int *steps_left;

__attribute__((constructor)) static void map_count(void)
{
    int file = open(getenv("STEPS_LEFT"), O_RDWR);
    steps_left = mmap(NULL, sizeof *steps_left, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(steps_left != MAP_FAILED && close(file) == 0);
}

long ptrace(enum __ptrace_request request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    pid_t thread = va_arg(arguments, pid_t);
    void *address = va_arg(arguments, void *), *data = va_arg(arguments, void *);
    va_end(arguments);
    long result = syscall(SYS_ptrace, request, thread, address, data);
    /* Dying after it reads the registers is dying in a stop. Dying after it resumes is dying between two. */
    if (atomic_fetch_sub(steps_left, 1) == 1)
        kill(getpid(), SIGKILL);
    return result;
}
