/* Hands a file's DWARF to libdw, for less than libdw's own unpacking of every section would cost. */
#pragma once

#include "attach/base/memory.h"
#include "attach/symbols/elf_file.h"

#include <elfutils/libdw.h>

struct debug_sections {
    Dwarf *dwarf; /* NULL when there is none that can be read. */
    ARRAY(void *) unpacked;
};

/* Call at most once for a file, which must outlive the result. */
void debug_sections_init(struct debug_sections *sections, struct elf_file *file);
void debug_sections_deinit(struct debug_sections *sections);
