/* The addresses of code in a split unit. They are kept in the module, and libdw can only get at them for a unit whose
 * file it has opened itself. */
#pragma once

#include "attach/symbols/debug_sections.h"

struct split_ranges {
    struct cursor own_lists;    /* DWARF 5: the split unit's range lists. */
    struct cursor module_lists; /* DWARF 4: this unit's part of the module's. */
    struct cursor addresses;    /* This unit's part of the module's table. */
    uint64_t base;              /* What offsets in a list count from at first. */
    uint16_t version;
    uint8_t address_size, offset_size;
};

/* Fills in all but `own_lists`. */
void split_ranges_link(struct split_ranges *ranges, Dwarf_Die *skeleton, const struct debug_contents *module);

typedef void range_visitor(void *context, uint64_t start, uint64_t end);
void split_ranges_visit(const struct split_ranges *ranges, Dwarf_Die *entry, range_visitor *visit, void *context);
