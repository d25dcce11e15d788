/* Works the target's dynamic loader, on a thread that is ready for calls. */
#pragma once

#include "attach/ptrace/filters.h"
#include "attach/ptrace/remote.h"

/*
 * Takes the loader's locks until the thread is given back, so that no later call can block on them. Gives up, with
 * nothing half-done, if another thread keeps one for a few milliseconds.
 */
bool loader_lock(struct remote *remote);

/* The address of the library's control function, or 0 if the library is not loaded. Needs the locks. */
uint64_t loader_find_control(const struct program *program);

/* Loads the library from its bytes, for which there must be scratch memory. Needs the locks. */
bool loader_load(struct remote *remote, const struct program *program, const struct filters *filters,
                 const void *library, size_t size, struct error *error);

/* For an errno from the target: says which of its limits was in the way of `action`, and how to lift it. */
bool loader_explain(const struct process *process, const char *action, int cause, struct error *error);
