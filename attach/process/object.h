/* An ELF object as it is loaded in another process. All of it comes from memory: the file may have been replaced. */
#pragma once

#include "attach/process/process.h"

#include <elf.h>

struct program_headers {
    Elf64_Phdr items[64];
    size_t count;
};

/* Addresses are the process's, and 0 for what the object lacks. */
struct mapped_object {
    const struct process *process;
    uint64_t start, end, bias;
    uint64_t code_start, code_end; /* The first executable segment. */
    uint64_t dynamic, eh_frame_header;
    uint64_t symbols, strings, strings_size, gnu_hash, sysv_hash;
    struct {
        uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
    } gnu_header;
    bool has_interpreter;
    char soname[64];
};

/* The whole table of dynamic symbols, with the undefined ones. */
struct object_symbols {
    Elf64_Sym *items;
    size_t count;
    char *names; /* Every st_name is a valid offset into this. */
};

/* `address` is that of the ELF header. These fail for anything but a 64-bit object. */
bool object_init(struct mapped_object *object, const struct process *process, uint64_t address);
/* Fills in only where the object and its code lie. */
bool object_init_layout(struct mapped_object *object, const struct process *process, uint64_t address,
                        struct program_headers *headers);

static inline bool object_contains(const struct mapped_object *object, uint64_t address)
{
    return address >= object->start && address < object->end;
}

/* These look for a definition among the dynamic symbols. The address is 0 when there is none. */
bool object_find_symbol(const struct mapped_object *object, const char *name, Elf64_Sym *symbol);
uint64_t object_find_address(const struct mapped_object *object, const char *name);

/* Leaves the table empty if it cannot be read. */
void object_symbols_init(struct object_symbols *symbols, const struct mapped_object *object);
void object_symbols_deinit(struct object_symbols *symbols);

/* The address of these bytes in the object's code, or 0. */
uint64_t object_find_code(const struct mapped_object *object, const void *bytes, size_t size);
