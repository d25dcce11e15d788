#include "inject/objects.h"

#include <string.h>
#include <sys/auxv.h>

enum { MAX_HEADER_SEARCH_PAGES = 64 };

/* The loader adds the bias to the dynamic section's addresses, unless that section is read-only. */
static void *dynamic_address(const struct linked_object *object, const Elf64_Dyn *entry)
{
    return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < object->bias ? object->bias : 0));
}

static void read_dynamic_section(struct linked_object *object)
{
    size_t data_size = 0, call_size = 0, relative_count = 0;
    for (const Elf64_Dyn *entry = object->map->l_ld; entry->d_tag != DT_NULL; entry++) {
        switch (entry->d_tag) {
        case DT_SYMTAB:
            object->symbols = dynamic_address(object, entry);
            break;
        case DT_STRTAB:
            object->names = dynamic_address(object, entry);
            break;
        case DT_GNU_HASH:
            object->gnu_hash = dynamic_address(object, entry);
            break;
        case DT_HASH:
            object->sysv_hash = dynamic_address(object, entry);
            break;
        case DT_RELA:
            object->data_relocations.first = dynamic_address(object, entry);
            break;
        case DT_JMPREL:
            object->call_relocations.first = dynamic_address(object, entry);
            break;
        case DT_RELASZ:
            data_size = entry->d_un.d_val;
            break;
        case DT_PLTRELSZ:
            call_size = entry->d_un.d_val;
            break;
        case DT_RELACOUNT:
            relative_count = entry->d_un.d_val;
            break;
        default:
            break;
        }
    }
    object->data_relocations.end = object->data_relocations.first + data_size / sizeof(Elf64_Rela);
    object->call_relocations.end = object->call_relocations.first + call_size / sizeof(Elf64_Rela);
    /* The leading relocations name no symbol, and a large program has a great many. */
    object->data_relocations.first += relative_count;
}

static bool use_headers(struct linked_object *object, uintptr_t headers, size_t count)
{
    object->headers = (const Elf64_Phdr *)headers;
    object->header_count = count;
    const Elf64_Phdr *dynamic = object_find_header(object, PT_DYNAMIC, 0);
    return dynamic && object->bias + dynamic->p_vaddr == (uintptr_t)object->map->l_ld;
}

static bool use_headers_in_page(struct linked_object *object, uintptr_t page)
{
    const Elf64_Ehdr *file = (const Elf64_Ehdr *)page;
    return page && address_is_readable(page) && memcmp(file->e_ident, ELFMAG, SELFMAG) == 0 &&
           address_is_readable(page + file->e_phoff + file->e_phnum * sizeof(Elf64_Phdr) - 1) &&
           use_headers(object, page + file->e_phoff, file->e_phnum);
}

static bool find_headers(struct linked_object *object)
{
    if (object->map == libc_program() && use_headers(object, getauxval(AT_PHDR), getauxval(AT_PHNUM)))
        return true;
    if (use_headers_in_page(object, object->bias))
        return true;
    /* An object that was linked for a fixed address begins a little before its hash table. */
    uintptr_t page = page_start((uintptr_t)(object->gnu_hash ? object->gnu_hash : object->sysv_hash));
    for (uintptr_t distance = 0; distance < MAX_HEADER_SEARCH_PAGES; distance++)
        if (use_headers_in_page(object, page - distance * PAGE_BYTES))
            return true;
    return false;
}

bool object_init(struct linked_object *object, const struct link_map *map)
{
    *object = (struct linked_object){.map = map, .bias = map->l_addr, .start = UINTPTR_MAX};
    if (!map->l_ld)
        return false;
    read_dynamic_section(object);
    if (!object->symbols || !object->names || !find_headers(object))
        return false;
    for (const Elf64_Phdr *header = object->headers; header < object->headers + object->header_count; header++) {
        uintptr_t start = object->bias + header->p_vaddr;
        if (header->p_type == PT_LOAD && start < object->start)
            object->start = start;
        if (header->p_type == PT_LOAD && start + header->p_memsz > object->end)
            object->end = start + header->p_memsz;
    }
    return true;
}

bool object_is_loader(const struct linked_object *object)
{
    return libc_is_loader(object->map);
}

bool object_is_this_library(const struct linked_object *object)
{
    return object->map->l_ld == _DYNAMIC;
}

const Elf64_Phdr *object_find_header(const struct linked_object *object, uint32_t type, uintptr_t address)
{
    for (const Elf64_Phdr *header = object->headers; header < object->headers + object->header_count; header++)
        if (header->p_type == type && (type != PT_LOAD || address - object->bias - header->p_vaddr < header->p_memsz))
            return header;
    return NULL;
}

bool object_has_code_at(const struct linked_object *object, uintptr_t address)
{
    const Elf64_Phdr *segment = object_find_header(object, PT_LOAD, address);
    return segment && (segment->p_flags & PF_X);
}

static const uint32_t *gnu_hash_buckets(const struct linked_object *object)
{
    return object->gnu_hash + 4 + 2 * (size_t)object->gnu_hash[2];
}

size_t object_count_symbols(const struct linked_object *object)
{
    if (!object->gnu_hash)
        return object->sysv_hash ? object->sysv_hash[1] : 0;
    /* The table ends with the chain that starts last. */
    uint32_t bucket_count = object->gnu_hash[0], first_hashed = object->gnu_hash[1], last = 0;
    const uint32_t *buckets = gnu_hash_buckets(object), *chain = buckets + bucket_count;
    for (uint32_t i = 0; i < bucket_count; i++)
        last = buckets[i] > last ? buckets[i] : last;
    if (last < first_hashed)
        return first_hashed;
    while (!(chain[last - first_hashed] & 1))
        last++;
    return last + 1;
}

static bool defines(const struct linked_object *object, const Elf64_Sym *symbol, const char *name)
{
    /* A program that takes a function's address lists its PLT stub, as an undefined symbol with a value. */
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
           strcmp(object->names + symbol->st_name, name) == 0;
}

static Elf64_Sym *search_gnu_hash(const struct linked_object *object, const char *name, const Elf64_Sym *previous)
{
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    uint32_t bucket_count = object->gnu_hash[0], first_hashed = object->gnu_hash[1];
    const uint32_t *buckets = gnu_hash_buckets(object), *chain = buckets + bucket_count;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index && index >= first_hashed; index++) {
        Elf64_Sym *symbol = &object->symbols[index];
        if ((chain[index - first_hashed] | 1) == (hash | 1) && symbol > previous && defines(object, symbol, name))
            return symbol;
        if (chain[index - first_hashed] & 1)
            break;
    }
    return NULL;
}

static Elf64_Sym *search_sysv_hash(const struct linked_object *object, const char *name, const Elf64_Sym *previous)
{
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (unsigned char)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    uint32_t bucket_count = object->sysv_hash[0];
    const uint32_t *buckets = object->sysv_hash + 2, *chain = buckets + bucket_count;
    uint32_t index = previous ? chain[previous - object->symbols] : bucket_count ? buckets[hash % bucket_count] : 0;
    while (index && !defines(object, &object->symbols[index], name))
        index = chain[index];
    return index ? &object->symbols[index] : NULL;
}

Elf64_Sym *object_find_function(const struct linked_object *object, const char *name, const Elf64_Sym *previous)
{
    if (object->gnu_hash)
        return search_gnu_hash(object, name, previous);
    return object->sysv_hash ? search_sysv_hash(object, name, previous) : NULL;
}

const void *object_find_note(const struct linked_object *object, const char *name, uint32_t type, size_t *size)
{
    for (const Elf64_Phdr *header = object->headers; header < object->headers + object->header_count; header++) {
        uintptr_t at = object->bias + header->p_vaddr, end = at + header->p_filesz;
        uintptr_t padding = header->p_align == 8 ? 7 : 3;
        if (header->p_type != PT_NOTE || !object_find_header(object, PT_LOAD, at))
            continue;
        while (at + sizeof(Elf64_Nhdr) <= end) {
            const Elf64_Nhdr *note = (const Elf64_Nhdr *)at;
            uintptr_t contents = (at + sizeof *note + note->n_namesz + padding) & ~padding;
            if (contents + note->n_descsz <= end && note->n_type == type && note->n_namesz == strlen(name) + 1 &&
                memcmp(note + 1, name, note->n_namesz) == 0) {
                *size = note->n_descsz;
                return (const void *)contents;
            }
            at = (contents + note->n_descsz + padding) & ~padding;
        }
    }
    return NULL;
}

void *object_find_address(const struct linked_object *object, const char *name)
{
    const Elf64_Sym *symbol = object_find_function(object, name, NULL);
    return symbol ? (void *)(object->bias + symbol->st_value) : NULL;
}

bool object_has_soname(const struct linked_object *object, const char *name)
{
    for (const Elf64_Dyn *entry = object->map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_SONAME)
            return strcmp(object->names + entry->d_un.d_val, name) == 0;
    return false;
}

static void *find_in_map(const struct link_map *map, const char *name)
{
    struct linked_object object;
    return object_init(&object, map) ? object_find_address(&object, name) : NULL;
}

void *objects_find_function(const char *name)
{
    void *found = NULL;
    for (const struct link_map *map = libc_program(); map && !found; map = map->l_next)
        found = find_in_map(map, name);
    return found;
}

void *objects_find_kernel_function(const char *name)
{
    /* The vDSO comes early in the list, before anything that can be unloaded. */
    uintptr_t start = getauxval(AT_SYSINFO_EHDR);
    for (const struct link_map *map = start ? libc_program() : NULL; map; map = map->l_next)
        if ((uintptr_t)map->l_ld - start < PAGE_BYTES)
            return find_in_map(map, name);
    return NULL;
}
