/* What hooks at entries will see of one process, and what they then do see. */
#pragma once

#include "attach/entries/plan.h"
#include "track/channel/channel.h"

struct coverage {
    const struct process *process;
    struct inventory inventory;
    planned_entry_list entries;
    uint64_t first_loaded, modules_hash; /* See program_hash_loaded(). */
    uint64_t patch_list;                 /* Or 0 while the library is not loaded. */
};

void coverage_init(struct coverage *coverage, const struct process *process, const struct inventory_request *request);
void coverage_deinit(struct coverage *coverage);

/* Whether the process may have loaded or unloaded a module since. */
bool coverage_is_outdated(const struct coverage *coverage);

/* See inventory_note_late_modules(). The coverage is then no longer outdated. */
void coverage_note_late_modules(struct coverage *coverage, const struct inventory_request *request, char **note);

/* Where the function's calls will be seen: at its own entry, at that of one which it calls, or with NULL at none. */
const struct entry_function *coverage_find_planned_entry(const struct coverage *coverage,
                                                         const struct entry_function *function);

/* Fails if a function that the user has named is missing, or has no safe way to be hooked. */
bool coverage_check_names(const struct coverage *coverage, struct error *error);

void coverage_write_plan(const struct coverage *coverage, struct entry_plan *plan);

/* A program that is starting maps its pads, and then waits for its entries to be hooked until it is released. */
void coverage_patch_starting_program(const struct coverage *coverage, struct channel *channel);
void coverage_release_starting_program(struct channel *channel);

/* Adds the functions that are not hooked after all to the inventory's `unseen` and `note`. Fails if the user has named
 * one. */
bool coverage_note_gaps(struct coverage *coverage, bool is_from_start, struct error *error);
