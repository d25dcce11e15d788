/* Runs a DWARF line program, for the one case that libdw gets wrong: it merges the rows of code that the linker
 * discarded, which start at address 0, with those of the real code at the same low addresses. */
#pragma once

#include "track/base/dwarf_cursor.h"

struct line_row {
    uint64_t address, file, line;
};

/* `program` starts at a unit's header in .debug_line. This takes time in proportion to the unit's size. */
bool line_program_find(struct cursor program, uint64_t address, struct line_row *found);
