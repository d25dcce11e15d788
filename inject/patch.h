/*
 * Points the program at the stubs, and back. Two kinds of word change:
 * - each slot that holds the address of a hooked definition;
 * - that definition's dynamic symbol, so that whatever the loader binds later arrives hooked: a lazy slot, or a plugin
 *   before its constructors run. The loader still chooses the definition.
 */
#pragma once

#include <stdbool.h>

struct patch_choices {
    bool mappings, exits;
    bool loader_is_idle; /* No object can be in the middle of being relocated. */
};

/* These return 0 or a negative errno. EAGAIN says that an object seems to be loading, and nothing was changed. */
long patch_all(struct patch_choices choices);
long patch_undo(void);

/* Catches up with what was loaded since, which may have brought an allocator of its own. */
void patch_new_objects(void);
