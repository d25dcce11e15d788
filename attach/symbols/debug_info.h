/* Source lines and inlined calls, from DWARF. A unit is indexed when the first address falls into it. */
#pragma once

#include "attach/symbols/debug_files.h"
#include "attach/symbols/readable_names.h"
#include "attach/symbols/symbol_frame.h"

struct debug_info;

/* All of this must outlive the debug information. */
struct debug_source {
    struct elf_file *file;
    struct elf_file *shared;          /* The file that dwz made, or NULL. */
    const struct file_search *search; /* For the files of split units. */
    _Atomic uint64_t *budget;         /* The bytes that may still be copied or unpacked. */
    struct readable_names *names;
};

struct debug_info *debug_info_create(const struct debug_source *source);
void debug_info_destroy(struct debug_info *info);

/* Why some or all lookups have found less than the files once held, or NULL. */
const char *debug_info_loss(const struct debug_info *info);

/* As symbol_file_lookup(), for at least one frame. `symbol` is what the symbol table has at the address, or NULL. */
size_t debug_info_lookup(struct debug_info *info, uint64_t address, const char *symbol, struct symbol_frame *frames,
                         size_t max_frames);
