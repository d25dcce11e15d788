/* The debug information that -gsplit-dwarf leaves out of a module: a .dwo file for each unit, or one .dwp for all.
 * libdw would open these itself, outside the target's root and with no care for FIFOs, so it is never asked to. */
#pragma once

#include "attach/base/memory.h"
#include "attach/symbols/debug_files.h"
#include "attach/symbols/debug_sections.h"
#include "attach/symbols/split_ranges.h"

struct split_unit {
    Dwarf_Die entry;
    struct split_ranges ranges;
    Dwarf *dwarf;
    struct debug_sections sections; /* Empty for a unit of the package. */
};

/* The caller sets the first three, and leaves the rest zero. */
struct split_units {
    const struct file_search *search;
    const struct debug_contents *module;
    _Atomic uint64_t *budget;

    bool is_over_budget; /* Some file was passed over for that reason. */
    bool has_looked_for_package;
    struct elf_file *package_file;
    struct debug_sections package;
    ARRAY(struct split_unit *) opened;
};

void split_units_deinit(struct split_units *units);

/* The file that holds the rest of a unit, or NULL when the unit is whole. */
const char *split_unit_file_name(Dwarf_Die *skeleton);

/* Call under a mapping guard. `directory` is where the unit was compiled, or NULL. Returns NULL if it is not found. */
struct split_unit *split_units_open(struct split_units *units, Dwarf_Die *skeleton, const char *directory);
