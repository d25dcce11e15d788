/* The allocators and pools that a process holds, and the functions whose entries are to be hooked. */
#pragma once

#include "attach/base/index.h"
#include "attach/process/program.h"
#include "track/base/functions.h"

#define INLINED_RUST_NOTE                                                                                              \
    "an optimised Rust program may have its own global allocator inlined, and such calls are seen only if they reach " \
    "malloc; for exact figures, put #[global_allocator] in a crate of its own, and build without link-time "           \
    "optimisation"

/* A pool's function that the user has named. */
struct named_function {
    char *name;
    uint8_t argument;
    bool frees;
    uint32_t fixed_size;
};

typedef ARRAY(struct named_function) named_function_list;

struct inventory_request {
    named_function_list named;
    bool mappings;
    const char *const *debug_dirs;
    size_t debug_dir_count;
};

struct entry_function {
    char *name;
    uint64_t address, size;
    const struct hooked_function *function;
    uint8_t argument, flags; /* For these three, see struct entry_patch. */
    uint32_t fixed_size;
    size_t allocator;
    /* Set by the plan: another of these that it only passes its calls on to, so that they are seen there. Or NULL. */
    const struct entry_function *forwards_to;
    bool has_slots; /* Most calls are seen without a hook at its entry. */
    bool is_unknown;
};

struct found_allocator {
    char *name, *path;
};

struct inventory {
    ARRAY(struct found_allocator) allocators;
    ARRAY(struct entry_function) functions;
    uint64_t libc_allocator_start, libc_allocator_end;
    /* Something calls sbrk() that may not turn to mmap when that fails, as the known allocators do. */
    bool needs_break;
    bool has_other_allocator; /* Than the C library's. Pools and Rust's own may lie on top of that. */
    bool may_have_inlined_rust;
    uint64_t set_up_bytes; /* Of the allocators. */
    struct index examined; /* The modules, by path and address, and the notes on late ones. */

    /* Texts for people, each of which may be NULL. */
    char *unseen;        /* Allocations that no hook can see. */
    char *note;          /* What may go unseen, but hides no growth. */
    char *misnamed;      /* Why a function that the user has named cannot be hooked. */
    const char *missing; /* The first of those that no module has. */
};

void inventory_init(struct inventory *inventory, const struct program *program,
                    const struct inventory_request *request);
void inventory_deinit(struct inventory *inventory);

/* Adds to `note`, which may be NULL, what the modules hold that were not there before. */
void inventory_note_late_modules(struct inventory *inventory, const struct program *program,
                                 const struct inventory_request *request, char **note);

/* For the files that fill it in. The first three take the text, and the last ignores a second name of a function. */
void inventory_keep_first(char **place, char *text);
void inventory_add_note(struct inventory *inventory, char *text);
size_t inventory_add_allocator(struct inventory *inventory, char *name, const char *path);
void inventory_add_function(struct inventory *inventory, struct entry_function function, const char *name,
                            size_t length);

const struct entry_function *inventory_find(const struct inventory *inventory, uint64_t address);
