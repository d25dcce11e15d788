#include "attach/process/object.h"

#include <libelf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The process may have damaged its tables. These bounds are far above any real one. */
enum { LONGEST_CHAIN = 10000, MOST_SYMBOLS = 1 << 22, LARGEST_STRINGS = 1 << 28 };

static bool read_headers(const struct process *process, uint64_t address, struct program_headers *headers)
{
    Elf64_Ehdr header;
    if (!process_read(process, address, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    headers->count = MIN(header.e_phnum, LENGTH_OF(headers->items));
    return process_read(process, address + header.e_phoff, headers->items, headers->count * sizeof(Elf64_Phdr));
}

static void read_dynamic_section(struct mapped_object *object, uint64_t size)
{
    Elf64_Dyn entries[1024];
    size_t count = MIN(size / sizeof *entries, LENGTH_OF(entries));
    if (!process_read(object->process, object->dynamic, entries, count * sizeof *entries))
        return;
    uint64_t soname = 0;
    for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
        /* glibc makes these absolute, except in a read-only section. Other loaders leave them. */
        uint64_t value = entries[i].d_un.d_val;
        uint64_t address = object_contains(object, value) ? value : value + object->bias;
        switch (entries[i].d_tag) {
        case DT_SYMTAB:
            object->symbols = address;
            break;
        case DT_STRTAB:
            object->strings = address;
            break;
        case DT_STRSZ:
            object->strings_size = value;
            break;
        case DT_GNU_HASH:
            object->gnu_hash = address;
            break;
        case DT_HASH:
            object->sysv_hash = address;
            break;
        case DT_SONAME:
            soname = value;
            break;
        default:
            break;
        }
    }
    if (soname)
        process_read_string(object->process, object->strings + soname, object->soname, sizeof object->soname);
}

bool object_init_layout(struct mapped_object *object, const struct process *process, uint64_t address,
                        struct program_headers *headers)
{
    if (!read_headers(process, address, headers))
        return false;
    *object = (struct mapped_object){.process = process, .start = address};
    for (size_t i = 0; i < headers->count; i++) {
        const Elf64_Phdr *segment = &headers->items[i];
        if (segment->p_type != PT_LOAD)
            continue;
        if (!object->end)
            object->bias = address - (segment->p_vaddr - segment->p_offset);
        object->end = object->bias + segment->p_vaddr + segment->p_memsz;
        if (segment->p_flags & PF_X && !object->code_start) {
            object->code_start = object->bias + segment->p_vaddr;
            object->code_end = object->code_start + segment->p_filesz;
        }
    }
    return object->end != 0;
}

bool object_init(struct mapped_object *object, const struct process *process, uint64_t address)
{
    struct program_headers headers;
    if (!object_init_layout(object, process, address, &headers))
        return false;
    for (size_t i = 0; i < headers.count; i++) {
        const Elf64_Phdr *segment = &headers.items[i];
        object->has_interpreter |= segment->p_type == PT_INTERP;
        if (segment->p_type == PT_GNU_EH_FRAME)
            object->eh_frame_header = object->bias + segment->p_vaddr;
        if (segment->p_type == PT_DYNAMIC) {
            object->dynamic = object->bias + segment->p_vaddr;
            read_dynamic_section(object, segment->p_memsz);
        }
    }
    if (object->gnu_hash && !process_read(process, object->gnu_hash, &object->gnu_header, sizeof object->gnu_header))
        object->gnu_header.bucket_count = 0;
    return true;
}

/* Returns 0 where there is nothing to read, which ends a search in either kind of hash table. */
static uint32_t read_word(const struct mapped_object *object, uint64_t table, uint64_t index)
{
    uint32_t word;
    return process_read(object->process, table + index * sizeof word, &word, sizeof word) ? word : 0;
}

static bool defines(const struct mapped_object *object, uint32_t index, const char *name, Elf64_Sym *symbol)
{
    char found[128];
    return process_read(object->process, object->symbols + index * sizeof *symbol, symbol, sizeof *symbol) &&
           symbol->st_shndx != SHN_UNDEF &&
           process_read_string(object->process, object->strings + symbol->st_name, found, sizeof found) &&
           strcmp(found, name) == 0;
}

/* A GNU hash table has a header, a Bloom filter, the buckets and the chains. The index counts from the first bucket. */
static uint32_t read_gnu_bucket(const struct mapped_object *object, uint64_t index)
{
    return read_word(object,
                     object->gnu_hash + sizeof object->gnu_header + object->gnu_header.bloom_words * sizeof(uint64_t),
                     index);
}

static uint32_t read_gnu_chain(const struct mapped_object *object, uint32_t symbol)
{
    return read_gnu_bucket(object,
                           (uint64_t)object->gnu_header.bucket_count + symbol - object->gnu_header.first_symbol);
}

static bool find_by_gnu_hash(const struct mapped_object *object, const char *name, Elf64_Sym *symbol)
{
    uint32_t hash = (uint32_t)elf_gnu_hash(name), bucket_count = object->gnu_header.bucket_count;
    uint32_t first = bucket_count ? read_gnu_bucket(object, hash % bucket_count) : 0;
    for (uint32_t index = first; index && index - first < LONGEST_CHAIN; index++) {
        uint32_t link = read_gnu_chain(object, index);
        if ((link | 1) == (hash | 1) && defines(object, index, name, symbol))
            return true;
        if (link & 1)
            break;
    }
    return false;
}

static bool find_by_sysv_hash(const struct mapped_object *object, const char *name, Elf64_Sym *symbol)
{
    uint64_t bucket_count = read_word(object, object->sysv_hash, 0);
    uint32_t index = bucket_count ? read_word(object, object->sysv_hash, 2 + elf_hash(name) % bucket_count) : 0;
    for (int length = 0; index && length < LONGEST_CHAIN; length++) {
        if (defines(object, index, name, symbol))
            return true;
        index = read_word(object, object->sysv_hash, 2 + bucket_count + index);
    }
    return false;
}

bool object_find_symbol(const struct mapped_object *object, const char *name, Elf64_Sym *symbol)
{
    if (object->gnu_hash)
        return find_by_gnu_hash(object, name, symbol);
    return object->sysv_hash && find_by_sysv_hash(object, name, symbol);
}

uint64_t object_find_address(const struct mapped_object *object, const char *name)
{
    Elf64_Sym symbol;
    return object_find_symbol(object, name, &symbol) ? object->bias + symbol.st_value : 0;
}

/* The table has no stated length. It ends with the last chain of the hash table. */
static size_t count_symbols(const struct mapped_object *object)
{
    if (!object->gnu_hash)
        return read_word(object, object->sysv_hash, 1);
    uint32_t last = 0;
    for (uint32_t bucket = MIN(object->gnu_header.bucket_count, MOST_SYMBOLS); bucket-- > 0 && !last;)
        last = read_gnu_bucket(object, bucket);
    if (!last)
        return object->gnu_header.bucket_count ? object->gnu_header.first_symbol : 0;
    for (int length = 0; length < LONGEST_CHAIN && !(read_gnu_chain(object, last) & 1); length++)
        last++;
    return (size_t)last + 1;
}

void object_symbols_init(struct object_symbols *symbols, const struct mapped_object *object)
{
    *symbols = (struct object_symbols){0};
    size_t count = count_symbols(object);
    if (!count || count > MOST_SYMBOLS || object->strings_size > LARGEST_STRINGS)
        return;
    symbols->items = xcalloc(count, sizeof(Elf64_Sym));
    symbols->names = xcalloc(object->strings_size + 1, 1);
    if (!process_read(object->process, object->symbols, symbols->items, count * sizeof(Elf64_Sym)) ||
        !process_read(object->process, object->strings, symbols->names, object->strings_size))
        return;
    symbols->count = count;
    for (size_t i = 0; i < count; i++)
        if (symbols->items[i].st_name > object->strings_size)
            symbols->items[i].st_name = 0;
}

void object_symbols_deinit(struct object_symbols *symbols)
{
    free(symbols->items);
    free(symbols->names);
    *symbols = (struct object_symbols){0};
}

uint64_t object_find_code(const struct mapped_object *object, const void *bytes, size_t size)
{
    char chunk[16384];
    for (uint64_t address = object->code_start; address < object->code_end; address += sizeof chunk - size) {
        size_t length = MIN(sizeof chunk, object->code_end - address);
        if (!process_read(object->process, address, chunk, length))
            break;
        const char *found = memmem(chunk, length, bytes, size);
        if (found)
            return address + (uint64_t)(found - chunk);
    }
    return 0;
}
