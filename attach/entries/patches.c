#include "attach/entries/patches.h"

#include "track/channel/control.h"

#include <stdlib.h>

uint64_t patches_find_list(const struct program *program)
{
    return program->heapattach ? object_find_address(&program->heapattach->object, PATCHES_SYMBOL) : 0;
}

struct entry_patches *patches_read(const struct process *process, uint64_t list)
{
    struct entry_patches *patches = xreallocarray(NULL, 1, sizeof *patches);
    if (!list || !process_read(process, list, &patches->count, sizeof patches->count) ||
        patches->count > MAX_ENTRY_PATCHES ||
        !process_read(process, list + offsetof(struct entry_patches, items), patches->items,
                      patches->count * sizeof *patches->items))
        patches->count = 0;
    return patches;
}

static bool site_holds(const struct process *process, const struct entry_patch *patch, const uint8_t *bytes)
{
    uint8_t present[CPU_JUMP_BYTES];
    return process_read(process, patch->site, present, sizeof present) && memcmp(present, bytes, sizeof present) == 0;
}

bool patch_is_in_place(const struct process *process, const struct entry_patch *patch)
{
    return site_holds(process, patch, patch->patched);
}

bool patches_are_in_place(const struct process *process, uint64_t list)
{
    struct entry_patches *patches = patches_read(process, list);
    bool is_any = false;
    for (uint32_t i = 0; i < patches->count && !is_any; i++)
        is_any = patch_is_in_place(process, &patches->items[i]);
    free(patches);
    return is_any;
}

static void write_all(const struct patch_writer *writer, bool applies)
{
    struct entry_patches *patches = patches_read(writer->process, writer->list);
    for (const struct entry_patch *patch = patches->items; patch < patches->items + patches->count; patch++) {
        bool is_wide = patch->flags & ENTRY_NEEDS_WIDE_STORE;
        if ((!is_wide || writer->writes_wide) &&
            site_holds(writer->process, patch, applies ? patch->original : patch->patched))
            writer->write(writer->context, patch->site, applies ? patch->patched : patch->original,
                          is_wide ? CPU_JUMP_BYTES : 1);
    }
    free(patches);
}

void patches_apply(const struct patch_writer *writer)
{
    write_all(writer, true);
}

void patches_undo(const struct patch_writer *writer)
{
    write_all(writer, false);
}
