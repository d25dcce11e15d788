/* Hands a file's DWARF to libdw, as an ELF image that is made in memory.
 *
 * The image has only the sections that naming needs, already unpacked, which costs far less than libdw's unpacking of
 * them all. It has no descriptor and no link to a debug file, so libdw finds none to open. It would still open the
 * .dwo file that a unit names, if it were asked to: see split_units.h. */
#pragma once

#include "attach/symbols/elf_file.h"
#include "track/base/dwarf_cursor.h"

#include <elfutils/libdw.h>

enum debug_section {
    DEBUG_ABBREV,
    DEBUG_ADDR,
    DEBUG_CU_INDEX,
    DEBUG_INFO,
    DEBUG_LINE,
    DEBUG_LINE_STR,
    DEBUG_RANGES,
    DEBUG_RNGLISTS,
    DEBUG_STR,
    DEBUG_STR_OFFSETS,
    DEBUG_TYPES,
    DEBUG_SECTION_COUNT,
};

enum debug_layout {
    DEBUG_WHOLE,   /* A module, its debug file, or the file that dwz made. */
    DEBUG_SPLIT,   /* A .dwo file. It is copied, so that the file can be closed. */
    DEBUG_PACKAGE, /* A .dwp file, which holds many split units. */
};

/* The bytes of each section. One that is absent is empty. */
struct debug_contents {
    struct cursor of[DEBUG_SECTION_COUNT];
};

/* All zeroes is an empty one. */
struct debug_sections {
    struct debug_contents contents;
    enum debug_layout layout;
    struct elf_file *mapped_file; /* Set when sections were too large to copy. Read these under a mapping guard. */
    char *memory;
    size_t size, header_count, headers_used;
    _Atomic uint64_t *budget;
    uint64_t taken_from_budget;
};

enum debug_status { DEBUG_READ, DEBUG_OVER_BUDGET, DEBUG_DAMAGED };

/* Call under a mapping guard. What is copied or unpacked is taken from `budget`, in bytes. The deinit, which is
 * needed either way, gives it back. */
enum debug_status debug_sections_init(struct debug_sections *sections, struct elf_file *file, enum debug_layout layout,
                                      _Atomic uint64_t *budget);
void debug_sections_deinit(struct debug_sections *sections);

/* Opens the contents, or in a package the parts of them that belong to one unit. Returns NULL on failure. */
Dwarf *debug_sections_open(struct debug_sections *sections, const struct debug_contents *parts);
void debug_sections_close(Dwarf *dwarf);

static inline bool number_attribute(Dwarf_Die *entry, unsigned name, Dwarf_Word *value)
{
    Dwarf_Attribute attribute;
    return dwarf_formudata(dwarf_attr(entry, name, &attribute), value) == 0;
}
