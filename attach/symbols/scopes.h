/* An index of one DWARF unit, made in a single walk: which function holds an address, and what encloses an entry. */
#pragma once

#include "attach/symbols/range_index.h"
#include "attach/symbols/split_ranges.h"

#include <elfutils/libdw.h>
#include <stdbool.h>

/* A namespace, a type, a function or an inlined call. */
struct scope {
    Dwarf_Die entry;
    const void *last_descendant;
    uint32_t parent; /* NO_INDEX at the top of the unit. */
    bool is_inlined;

    /* Filled in by the first lookup that passes through. */
    bool is_described;
    unsigned call_line;
    const char *function, *call_file;
};

struct scopes {
    ARRAY(struct scope) list; /* In the order of the file. */
    range_index code;
    const struct split_ranges *split; /* NULL unless this is a split unit. */
    uint64_t discarded_end;           /* How far the functions that the linker discarded seem to reach. */
};

struct scopes *scopes_create(Dwarf_Die *unit, const struct split_ranges *split);
void scopes_destroy(struct scopes *scopes);

/* These return NULL when there is none. */
struct scope *scopes_at_address(const struct scopes *scopes, uint64_t address);
struct scope *scopes_around_entry(const struct scopes *scopes, const Dwarf_Die *entry);
struct scope *scopes_parent(const struct scopes *scopes, const struct scope *scope);

/* Adds the addresses of an entry's code to an index. `split` is as above. Returns false when it has none. */
bool scopes_add_code(range_index *index, Dwarf_Die *entry, const struct split_ranges *split, uint32_t value);
