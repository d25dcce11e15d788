/* Finds room on a stopped thread's stack for the frames that will restore it. */
#pragma once

#include "attach/process/maps.h"
#include "attach/ptrace/tracee.h"

/* Returns the address of `size` bytes that nothing uses, and copies what they hold to `contents`. 0 if it cannot. */
uint64_t workspace_find(const struct tracee *tracee, const struct maps *maps, void *contents, size_t size);

/* The address of a struct timespec that stays untouched for as long as the thread waits in its call, or 0. */
uint64_t workspace_find_lasting(const struct tracee *tracee, const struct maps *maps);

/* Whether the thread is on the stack that it was born with, and not on a coroutine's, whose size is unknown. */
bool workspace_is_on_native_stack(const struct tracee *tracee, const struct maps *maps);
