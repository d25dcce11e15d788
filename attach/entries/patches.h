/* The patches that the library lists, and the writing of those that it leaves to the command. */
#pragma once

#include "attach/process/program.h"
#include "track/channel/entry_plan.h"

/* Where the library keeps its list, or 0 if it is not loaded. */
uint64_t patches_find_list(const struct program *program);

/* The caller frees the list, which is empty if it cannot be read. */
struct entry_patches *patches_read(const struct process *process, uint64_t list);

bool patch_is_in_place(const struct process *process, const struct entry_patch *patch);
bool patches_are_in_place(const struct process *process, uint64_t list);

struct patch_writer {
    const struct process *process;
    uint64_t list;
    /* Whether to write whole jumps too, which is safe only while no thread runs. */
    bool writes_wide;
    bool (*write)(const void *context, uint64_t address, const uint8_t *bytes, size_t size);
    const void *context;
};

/* No module may be unloaded meanwhile. Each patch is whole or absent, whenever heapattach is killed. */
void patches_apply(const struct patch_writer *writer);
void patches_undo(const struct patch_writer *writer);
