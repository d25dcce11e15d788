/*
 * Link-time optimisation can copy an allocator's fast paths into its callers, where no entry leads to them. Each such
 * copy still calls the allocator's slow path, and is found by that. So is a caller of a copy such as
 * mi_calloc.constprop.0.
 */
#pragma once

#include "attach/entries/inventory.h"
#include "attach/entries/module_symbols.h"
#include "track/base/allocators.h"

struct inlining {
    const struct allocator_kind *kind;
    ARRAY(struct slow_path_call) slow_paths, calls;
};

void inlining_init(struct inlining *inlining, const struct module_symbols *symbols, const struct allocator_kind *kind);
void inlining_deinit(struct inlining *inlining);

/* These go by the functions that the inventory has so far. */
bool inlining_has_unhooked_caller(const struct inlining *inlining, const struct inventory *inventory);
void inlining_report(const struct inlining *inlining, struct inventory *inventory);
