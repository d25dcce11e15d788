/* What a process has loaded, and the part that each object plays. */
#pragma once

#include "attach/process/maps.h"
#include "attach/process/object.h"

enum module_role {
    ROLE_ORDINARY,
    ROLE_LOADER,
    ROLE_LIBC,            /* With libpthread and libdl, which were apart from it before glibc 2.34. */
    ROLE_ALLOCATOR,       /* A library that replaces malloc. */
    ROLE_HOLDS_ALLOCATOR, /* Defines malloc among much else: an executable, or the runtime of a sanitizer. */
    ROLE_HEAPATTACH,
};

struct program_module {
    struct mapped_object object;
    const char *path;
    enum module_role role;
};

struct program {
    const struct process *process;
    struct maps maps;
    ARRAY(struct program_module) modules; /* By address. */

    /* These may be NULL. Where dlmopen has made copies, they are those of the main namespace. */
    const struct program_module *executable, *loader, *libc, *libpthread, *heapattach;
};

/* An entry of the loader's list of objects. */
struct loader_entry {
    uint64_t bias, name, dynamic, next;
};

typedef ARRAY(struct loader_entry) loader_list;

/* Needs program_deinit() either way. */
bool program_init(struct program *program, const struct process *process, struct error *error);
void program_deinit(struct program *program);

/* Whether it is of a kind that the library can be loaded into. */
bool program_check(const struct program *program, struct error *error);

/* NULL for an address outside all modules. */
const struct program_module *program_find(const struct program *program, uint64_t address);

/* Appends the main namespace as it is now. Without the loader's lock, only the objects loaded at start are certain. */
void program_list_loaded(const struct program *program, loader_list *list);

/* Changes with that list. Without `is_current`, it leaves out objects that came after the maps were read. */
uint64_t program_hash_loaded(const struct program *program, bool is_current);

/* The address of the loader's first entry or 0, and the current hash from that alone. */
uint64_t program_first_loaded(const struct program *program);
uint64_t process_hash_loaded(const struct process *process, uint64_t first);

/* The release of glibc as in 2.36, where the result is 36. */
unsigned program_glibc_minor(const struct program *program);
