/*
 * Points the program at the stubs, and back. Two kinds of word change:
 * - each slot that holds the address of a hooked definition;
 * - that definition's dynamic symbol, so that whatever the loader binds later arrives hooked: a lazy slot, or a plugin
 *   before its constructors run. The loader still chooses the definition.
 * Where a definition's entry is hooked, only the slots through which it is called change, to save those calls a detour.
 */
#pragma once

#include <stdbool.h>

struct patch_choices {
    bool mappings;
    bool is_program_start; /* Nothing has been called yet. */
};

/* These need the loader's load lock, or a program that has not started yet. Returns 0 or a negative errno. */
long patch_all(struct patch_choices choices);
void patch_undo(void);

/* Catches up with what was loaded since, which may have brought an allocator of its own. */
void patch_new_objects(void);
