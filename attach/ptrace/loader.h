/* Works the target's dynamic loader, on a thread that is ready for calls. */
#pragma once

#include "attach/ptrace/remote.h"

/*
 * Takes the loader's load lock until the thread is given back, so that no later call can block on it. Gives up if
 * another thread keeps it for a few milliseconds. fork resets this lock in the child.
 */
bool loader_lock(struct remote *remote);

/* The address of one of the library's symbols, or 0 if the library is not loaded. Needs the lock. */
uint64_t loader_find_export(const struct program *program, const char *symbol);

enum loader_result { LOADER_DONE, LOADER_FAILED, LOADER_LIST_IS_BUSY, LOADER_CANNOT_HOLD_FORKS };

/* Loads the library from its bytes, for which there must be scratch memory. Needs the lock. */
enum loader_result loader_load(struct remote *remote, const struct program *program, const void *library, size_t size,
                               bool hold_forks, struct error *error);

/* For an errno from the target: says which of its limits was in the way of `action`, and how to lift it. */
bool loader_explain(const struct process *process, const char *action, int cause, struct error *error);
