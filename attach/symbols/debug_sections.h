/* Hands a file's DWARF to libdw, for less than libdw's own unpacking of every section would cost. */
#pragma once

#include "attach/base/memory.h"
#include "attach/symbols/elf_file.h"

#include <elfutils/libdw.h>

struct debug_sections {
    Dwarf *dwarf; /* NULL when there is none that can be read. */
    ARRAY(void *) unpacked;
};

/* The memory that debug_sections_init() would take. The file may be NULL. */
uint64_t debug_sections_unpacked_size(const struct elf_file *file);

/* Call at most once for a file, which must outlive the result. */
void debug_sections_init(struct debug_sections *sections, struct elf_file *file);
void debug_sections_deinit(struct debug_sections *sections);
