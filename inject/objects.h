/* The ELF objects that the loader has mapped, read in place. */
#pragma once

#include "inject/libc.h"
#include "track/base/system.h"

struct linked_object {
    const struct link_map *map;
    uintptr_t bias, start, end;
    const Elf64_Phdr *headers;
    size_t header_count;
    Elf64_Sym *symbols;
    const char *names;
    const uint32_t *gnu_hash, *sysv_hash;
    struct relocations {
        const Elf64_Rela *first, *end;
    } data_relocations, call_relocations;
};

/*
 * Goes through all namespaces, in the order of symbol lookup. The list must not lose entries meanwhile: hold the
 * loader's load lock, or process_lock() while the loader's free is hooked.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define FOR_EACH_LINK_MAP(map)                                                                               \
    for (const struct r_debug *list_ = libc_next_namespace(NULL); list_; list_ = libc_next_namespace(list_)) \
        for (const struct link_map *map = list_->r_map; map; map = map->l_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The object must be mapped. Fails if its headers are not. */
bool object_init(struct linked_object *object, const struct link_map *map);

bool object_is_loader(const struct linked_object *object);
bool object_is_this_library(const struct linked_object *object);

/* The first header of the type. With PT_LOAD, the one that holds the address. */
const Elf64_Phdr *object_find_header(const struct linked_object *object, uint32_t type, uintptr_t address);

/* Whether the address lies in one of the object's executable segments. */
bool object_has_code_at(const struct linked_object *object, uintptr_t address);
size_t object_count_symbols(const struct linked_object *object);

/* The definition of the name after `previous`, or with NULL the first. There is one for each version. */
Elf64_Sym *object_find_function(const struct linked_object *object, const char *name, const Elf64_Sym *previous);

/* Of the first such function, or NULL. */
void *object_find_address(const struct linked_object *object, const char *name);
bool object_has_soname(const struct linked_object *object, const char *name);

/* The contents of the first note of that name and type, or NULL. */
const void *object_find_note(const struct linked_object *object, const char *name, uint32_t type, size_t *size);

/*
 * Like dlsym(RTLD_DEFAULT), which would cost a pending dlerror and is not always loaded. No object may be unloaded
 * meanwhile.
 */
void *objects_find_function(const char *name);

/* A function of the vDSO, or NULL. */
void *objects_find_kernel_function(const char *name);
