/* Ends the recording before the program sets up a sandbox, unless that plainly allows recording. */
#pragma once

#include "inject/bindings.h"

/* These make the program's call for it. The second is syscall(), for prctl and seccomp. */
int sandbox_make_prctl(real_function *real, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e);
long sandbox_make_syscall(long number, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e);
