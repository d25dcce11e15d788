/* Source lines and inlined calls, from DWARF. A unit is indexed when the first address falls into it. */
#pragma once

#include "attach/symbols/elf_file.h"
#include "attach/symbols/names.h"
#include "attach/symbols/symbols.h"

struct debug_info;

/* `shared` is the file that dwz made, or NULL. The arguments must outlive the result, which is NULL on failure. */
struct debug_info *debug_info_create(struct elf_file *file, struct elf_file *shared, struct names *names);
void debug_info_destroy(struct debug_info *info);

/* As symbol_file_lookup(), for at least one frame. `symbol` is what the symbol table has at the address, or NULL. */
size_t debug_info_lookup(struct debug_info *info, uint64_t address, const char *symbol, struct symbol_frame *frames,
                         size_t max_frames);
