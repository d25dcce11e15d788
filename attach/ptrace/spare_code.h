/*
 * A little code of ours in the process, for the two jobs that no function of libc can do. It lies in the unused bytes
 * after the end of a module's code, so it takes no system call to put there, and it is written only when it is needed.
 */
#pragma once

#include "attach/process/program.h"
#include "attach/ptrace/tracee.h"

/* Where the code goes, which is the same place for every heapattach. 0 if there is no room. */
uint64_t spare_code_find(const struct program *program);

/* Does nothing if it is there. Fails if another version of heapattach has put different code there. */
bool spare_code_install(const struct tracee *tracee, uint64_t address);
