/*
 * Hooks at functions' entries. The command plans them: one instruction near a function's start, the site, becomes a
 * jump to a pad. The pad undoes the instructions before the site and goes to the hook, and it holds a copy of them
 * through which the hook reaches the real function. The library maps the pads, and keeps a list of the patches.
 */
#pragma once

#include "track/base/system.h"

enum {
    MAX_ENTRY_PATCHES = 1024,
    MAX_PAD_PAGES = 2 * MAX_ENTRY_PATCHES,
    PAD_BYTES = 256,
    LONGEST_PROLOGUE = 80,
    PAD_FILLER = CPU_TRAP_BYTE, /* What the unused parts of a page of pads hold. */
};

#define PAD_MEMFD_NAME "heapattach-pads"

enum entry_flags {
    /* What the function allocates while it runs is not recorded, as it only serves the call. */
    ENTRY_ENCLOSES = 1 << 0,
    /* The function may not follow the calling convention, so its hook changes no register. */
    ENTRY_KEEPS_REGISTERS = 1 << 1,
    /* More than the first byte changes. While other threads run, only a store from within the process is atomic. */
    ENTRY_NEEDS_WIDE_STORE = 1 << 2,
    /* Its module holds more than the allocator, so a return address there does not tell the allocator's own calls. */
    ENTRY_SHARES_MODULE = 1 << 3,
    /* It never ends in a jump to another hooked function, whose hook would take the program for its caller. */
    ENTRY_NEVER_FORWARDS = 1 << 4,
};

struct entry_patch {
    uint64_t definition, site;
    uint64_t original_code; /* In the pad. Calling it is calling the function without the hook. */
    uint8_t original[CPU_JUMP_BYTES], patched[CPU_JUMP_BYTES];
    uint16_t function; /* Among `hooked_functions`. */
    uint8_t argument;  /* Of a pool that the user has named: the one that holds the size or the block, from 1. */
    uint8_t flags;
    uint32_t fixed_size; /* Unless it is 0, it stands for that argument. */
};

/* The end of a pad, which the library fills in. */
struct pad_words {
    uint64_t binding, register_keeping_hook;
};

struct planned_entry {
    struct entry_patch patch;
    /* What the plan was made for: the function up to the end of the site and its jump. Its module may have been
     * replaced since. */
    uint8_t prologue_size, prologue[LONGEST_PROLOGUE];
    /* Where bytes that are not patched decide the jump's distance, it leads to a landing, which jumps on to the pad. */
    uint64_t landing, pad; /* In the same page. The landing may be 0. */
    uint8_t landing_code[CPU_JUMP_BYTES];
    uint8_t pad_code[PAD_BYTES - sizeof(struct pad_words)];
};

enum entry_step { ENTRIES_PLANNED, ENTRIES_MAPPED, ENTRIES_WRITTEN };

/* A function may have several entries in a row. The library takes the first that it can. */
struct entry_plan {
    _Atomic uint32_t step; /* A futex word, for a program that is starting. */
    uint64_t libc_allocator_start, libc_allocator_end;
    uint32_t count;
    struct planned_entry entries[MAX_ENTRY_PATCHES];
};

/* What the library has taken from the latest plan. Whether a patch is in place shows only at its site. */
struct entry_patches {
    uint32_t count;
    struct entry_patch items[MAX_ENTRY_PATCHES];
};
