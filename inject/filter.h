/* Judges a seccomp filter that the program is about to install. */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>
#include <stddef.h>

/* From the best to the worst. Whatever depends on an argument that is not known in advance may kill. */
enum filter_outcome { FILTER_ALLOWS, FILTER_FAILS, FILTER_MAY_KILL };

/* Whether the kernel could read it. Programs pass a null one to find out what the kernel supports. */
bool filter_is_readable(const struct sock_fprog *filter);

/* The worst that the filter does to these system calls, as the library makes them. */
enum filter_outcome filter_judge(const struct sock_fprog *filter, const int *calls, size_t count);
