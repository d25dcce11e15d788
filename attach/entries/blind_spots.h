/* Finds an allocator that no hook can reach, above all one that is linked into a stripped executable. */
#pragma once

#include "attach/entries/module_allocator.h"

/* These fill in the inventory's `unseen` and `note`. */
void blind_spots_examine_executable(struct inventory *inventory, const struct program *program,
                                    const struct module_symbols *symbols, const struct module_contents *contents);
void blind_spots_examine_library(struct inventory *inventory, const struct module_symbols *symbols,
                                 const struct module_contents *contents);
void blind_spots_examine_process(struct inventory *inventory, const struct program *program);

/* Its mimalloc is inlined into the interpreter. */
bool is_python_with_mimalloc(const struct mapped_object *object);
