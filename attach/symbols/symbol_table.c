#include "attach/symbols/symbol_table.h"

#include "attach/symbols/readable_names.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static size_t symbol_count(const Elf_Data *symbols)
{
    return symbols ? MIN(symbols->d_size / sizeof(Elf64_Sym), INT_MAX) : 0;
}

static void keep_if_fuller(struct symbol_table *table, Elf_Data *symbols, const Elf_Data *strings)
{
    bool is_terminated = strings && strings->d_buf && strings->d_size && !((char *)strings->d_buf)[strings->d_size - 1];
    if (is_terminated && symbol_count(symbols) > symbol_count(table->symbols)) {
        table->symbols = symbols;
        table->strings = strings;
    }
}

static void read_sections(struct symbol_table *table, Elf *elf, uint32_t type)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == type &&
            header.sh_size / sizeof(Elf64_Sym) > symbol_count(table->symbols))
            keep_if_fuller(table, elf_getdata(section, NULL), elf_getdata(elf_getscn(elf, header.sh_link), NULL));
}

/* What is loaded at an address: `size` bytes, or fewer where the segment ends. */
static Elf_Data *loaded_data(Elf *elf, uint64_t address, uint64_t size, Elf_Type type)
{
    GElf_Phdr segment;
    for (int i = 0; address && gelf_getphdr(elf, i, &segment); i++) {
        uint64_t offset = address - segment.p_vaddr;
        if (segment.p_type == PT_LOAD && offset < segment.p_filesz)
            return elf_getdata_rawchunk(elf, (int64_t)(segment.p_offset + offset), MIN(size, segment.p_filesz - offset),
                                        type);
    }
    return NULL;
}

static uint64_t dynamic_value(Elf *elf, int64_t tag)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        Elf_Data *entries =
            segment.p_type == PT_DYNAMIC ? loaded_data(elf, segment.p_vaddr, segment.p_filesz, ELF_T_DYN) : NULL;
        GElf_Dyn entry;
        for (int j = 0; gelf_getdyn(entries, j, &entry) && entry.d_tag != DT_NULL; j++)
            if (entry.d_tag == tag)
                return entry.d_un.d_val;
    }
    return 0;
}

/* Only the hash tables tell how many dynamic symbols there are. GNU's ends with the chain of the highest bucket. */
static uint64_t dynamic_symbol_count(Elf *elf)
{
    enum { BUCKET_COUNT, FIRST_HASHED, FILTER_SIZE, HEADER_WORDS = 4, CHAIN_COUNT = 1 };
    uint64_t classic = dynamic_value(elf, DT_HASH);
    const Elf_Data *hash =
        loaded_data(elf, classic ? classic : dynamic_value(elf, DT_GNU_HASH), UINT64_MAX, ELF_T_WORD);
    size_t word_count = hash ? hash->d_size / sizeof(uint32_t) : 0;
    if (word_count < HEADER_WORDS)
        return 0;
    const uint32_t *words = hash->d_buf;
    if (classic)
        return words[CHAIN_COUNT];
    uint64_t buckets = HEADER_WORDS + 2 * (uint64_t)words[FILTER_SIZE], chains = buckets + words[BUCKET_COUNT];
    uint64_t last = words[FIRST_HASHED];
    for (uint64_t i = buckets; i < MIN(chains, word_count); i++)
        last = MAX(last, words[i]);
    for (uint64_t i = chains + last - words[FIRST_HASHED]; i < word_count && !(words[i] & 1); i++)
        last++;
    return last + 1;
}

static void read_segments(struct symbol_table *table, Elf *elf)
{
    uint64_t size = dynamic_symbol_count(elf) * sizeof(Elf64_Sym);
    keep_if_fuller(table, loaded_data(elf, dynamic_value(elf, DT_SYMTAB), size, ELF_T_SYM),
                   loaded_data(elf, dynamic_value(elf, DT_STRTAB), dynamic_value(elf, DT_STRSZ), ELF_T_BYTE));
}

void symbol_table_read(struct symbol_table *table, const struct elf_file *image, const struct elf_file *debug_file)
{
    *table = (struct symbol_table){0};
    if (debug_file)
        read_sections(table, debug_file->elf, SHT_SYMTAB);
    /* In this order, so that the smaller one is mostly not read. */
    if (image) {
        read_sections(table, image->elf, SHT_SYMTAB);
        read_sections(table, image->elf, SHT_DYNSYM);
    }
    if (image && !table->symbols)
        read_segments(table, image->elf);
}

void symbol_table_index(struct symbol_table *table)
{
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table->symbols, i, &symbol); i++) {
        int type = GELF_ST_TYPE(symbol.st_info);
        if ((type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_NOTYPE) && symbol.st_shndx != SHN_UNDEF &&
            symbol.st_name && symbol.st_name < table->strings->d_size)
            range_index_add(&table->ranges, symbol.st_value, symbol.st_value + symbol.st_size, (uint32_t)i);
    }
    range_index_sort(&table->ranges);
}

void symbol_table_deinit(struct symbol_table *table)
{
    free(table->ranges.items);
}

/* Lower is better: public before internal, then few leading underscores, then short. */
static uint64_t obscurity(const GElf_Sym *symbol, const char *name)
{
    uint64_t is_local = GELF_ST_BIND(symbol->st_info) == STB_LOCAL;
    uint64_t underscores = name_is_mangled(name) ? 0 : MIN(strspn(name, "_"), UINT8_MAX);
    return is_local << 48 | underscores << 40 | strcspn(name, "@");
}

const char *symbol_table_find(const struct symbol_table *table, uint64_t address)
{
    enum { MAX_ALIASES = 64 };
    const struct range *found = range_index_find(&table->ranges, address);
    if (!found)
        return NULL;
    const char *best = NULL;
    uint64_t lowest = UINT64_MAX;
    for (ptrdiff_t back = 0; back <= MIN(found - table->ranges.items, MAX_ALIASES); back++) {
        const struct range *alias = found - back;
        GElf_Sym symbol;
        if (alias->start != found->start || alias->end != found->end ||
            !gelf_getsym(table->symbols, (int)alias->value, &symbol))
            break;
        const char *name = (const char *)table->strings->d_buf + symbol.st_name;
        uint64_t rank = obscurity(&symbol, name);
        if (rank <= lowest) {
            lowest = rank;
            best = name;
        }
    }
    return best;
}
