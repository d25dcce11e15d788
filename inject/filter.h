/* Judges a seccomp filter that the program is about to install. */
#pragma once

#include "track/base/seccomp.h"

#include <stdbool.h>

/* Whether the kernel could read it. Programs pass a null one to find out what the kernel supports. */
bool filter_is_readable(const struct sock_fprog *filter);

/* All that the filter may do to these system calls, as the library makes them: bits of enum seccomp_outcome. */
unsigned filter_judge(const struct sock_fprog *filter, const int *calls, size_t count);
