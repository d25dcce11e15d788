/* A snapshot of a process's mappings, and the files behind them. */
#pragma once

#include "attach/process/process.h"

struct mapping {
    uint64_t start, end, offset;
    dev_t device;
    ino_t inode;
    int protection; /* PROT_READ, PROT_WRITE and PROT_EXEC */
    bool shared;
    bool deleted;
    const char *path; /* Without " (deleted)". Also "[vdso]" and the like, or empty. */
};

struct maps {
    ARRAY(struct mapping) mappings; /* By address. */
    char *text;                     /* Holds the paths. */
};

bool maps_init(struct maps *maps, const struct process *process, struct error *error);
void maps_deinit(struct maps *maps);

/* These return NULL when there is none. */
const struct mapping *maps_find(const struct maps *maps, uint64_t address);
const struct mapping *maps_find_memfd(const struct maps *maps, const char *name);

bool maps_is_memfd(const struct mapping *mapping, const char *name);

bool maps_have_same_file(const struct mapping *one, const struct mapping *other);

/* The mapping with the ELF header of the object that `mapping` is part of. */
const struct mapping *maps_find_header(const struct maps *maps, const struct mapping *mapping);

/*
 * A mapping of the file that an object was loaded from, given the address of its ELF header. That need not be the
 * mapping at the address: a program may swap its code, and the header with it, for a copy in huge pages.
 */
const struct mapping *maps_find_object_file(const struct maps *maps, const struct process *process, uint64_t address);

/*
 * Opens the file of the object that starts at the address, or else the file at the address. It is one that the kernel
 * says is mapped, never another that has taken its name. For the vdso, and for a deleted file that we lack the
 * privilege to open, the result is a memfd with the object's loaded segments, which hold its build id, dynamic symbols
 * and unwind tables. Returns -1 on failure.
 */
int maps_open_file(const struct maps *maps, const struct process *process, uint64_t address);
