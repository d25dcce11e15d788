/* Finds an allocator that the hooks cannot reach, above all one that is linked into the executable. */
#pragma once

#include "attach/process/process.h"

/* Texts for people. Each may be NULL. */
struct blind_spots {
    char *unseen; /* Allocations that no hook can see. */
    char *idle;   /* An allocator that the process holds but is not seen to use, which is only worth a note. */
};

struct blind_spots blind_spots_find(const struct process *process);
void blind_spots_deinit(struct blind_spots *spots);
