/* Finds room for pads in a process's address space, out of the way of anything that grows. */
#pragma once

#include "attach/entries/cpu.h"
#include "attach/process/maps.h"

/* A page of pads as it will be. */
struct pad_page {
    uint64_t address;
    uint8_t bytes[PAGE_BYTES];
};

struct pad_space {
    const struct process *process;
    const struct maps *maps;
    uint64_t break_start, break_end, stack_room;
    const struct mapping *stack; /* The main thread's, or NULL. */
    ARRAY(struct pad_page *) pages;
};

void pad_space_init(struct pad_space *space, const struct process *process, const struct maps *maps);
void pad_space_deinit(struct pad_space *space);

/*
 * Completes an entry that has its site, its flags, and any landing with the jump to that. The pad goes into the
 * landing's page, or without a landing into any within reach. One that an earlier recording has left is used again.
 * Only with `may_limit_break` can a landing lie where the heap of brk() might grow to.
 */
bool pad_space_place(struct pad_space *space, struct planned_entry *entry, const struct cpu_prologue *prologue,
                     size_t site, bool may_limit_break);
