/* Finds the allocator that one module holds, by the names of its functions. */
#pragma once

#include "attach/base/index.h"
#include "attach/entries/inventory.h"
#include "attach/entries/module_symbols.h"
#include "track/base/allocators.h"

struct module_contents {
    bool has[ALLOCATOR_COUNT];
    bool is_hooked; /* Those that can be, are. */
    bool imports_malloc, imports_madvise;
};

/* Numbers the names of `hooked_functions` by their rows. */
struct index function_rows_create(void);

void module_allocator_add(struct inventory *inventory, struct module_contents *contents, const struct program *program,
                          const struct module_symbols *symbols, const struct index *rows, bool mappings);
