/* All that planning an entry hook has to know of the CPU. The folder of the CPU's name implements it. */
#pragma once

#include "attach/process/process.h"
#include "track/channel/entry_plan.h"

enum { MOST_SITES = 24, MOST_CALLEES = 4 };

struct cpu_function {
    uint64_t address, size;
    unsigned arguments; /* The hook reads this many, so they must be intact at the site. */
    bool resizes;       /* So a call that changes no memory can still be an event. */
    bool is_unknown;    /* Its code may be of any kind, and not just an allocator's. */
};

/* An instruction that every call runs once, if it does anything, and before which all can be undone. */
struct cpu_site {
    uint64_t address;
    size_t length;
    /* A jump may take in this many bytes. It then reaches no other function, and no place where debuggers stop. */
    size_t room;
    uint8_t bytes[2 * CPU_JUMP_BYTES];
    bool is_call;
};

struct cpu_prologue {
    struct cpu_site sites[MOST_SITES];
    size_t site_count;
    bool calls_nothing; /* As far as is known. */
    /* Of a small function that stores nothing outside its frame: the first of those that it calls or jumps to. */
    uint64_t callees[MOST_CALLEES];
    struct cpu_instructions *instructions;
};

struct cpu_decoder *cpu_decoder_create(void);
void cpu_decoder_destroy(struct cpu_decoder *decoder);

/* Finds the sites, of which there may be none. `patches` are those that an earlier recording has left in place. */
void cpu_prologue_init(struct cpu_prologue *prologue, struct cpu_decoder *decoder, const struct process *process,
                       const struct cpu_function *function, const struct entry_patches *patches);
void cpu_prologue_deinit(struct cpu_prologue *prologue);

/* What a function always calls or jumps to before it makes any other branch, or 0. */
uint64_t cpu_find_first_callee(const struct process *process, uint64_t address, uint64_t size);

/*
 * Makes the site a jump whose distance is what its later bytes happen to say, and returns where that lands. With a
 * `shift`, that many bytes come before the jump, so others say it.
 */
uint64_t cpu_write_jump_opcode(uint8_t jump[CPU_JUMP_BYTES], const struct cpu_site *site, size_t shift);

/* Fails if the target is out of reach. */
bool cpu_write_jump(uint8_t jump[CPU_JUMP_BYTES], uint64_t address, uint64_t target);

/* Fills in the entry's `prologue`, `pad_code` and `original_code` for its `pad` and flags. Fails if the pad is out of
 * reach. */
bool cpu_write_pad(struct planned_entry *entry, const struct cpu_prologue *prologue, size_t site);

struct cpu_branch_search {
    uint64_t lowest_target, highest_target; /* Both included. */
    void (*visit)(void *context, uint64_t source, uint64_t target, bool is_call);
    void *context;
};

/* Visits all that reads as a direct call or jump over more than a few bytes. Some may be parts of other instructions.
 */
void cpu_visit_far_branches(const uint8_t *code, size_t size, uint64_t address, struct cpu_branch_search search);
