/* The memory holds room for ELF headers, then the sections. Each header describes sections that lie after it, so the
 * units of a package are each an image of their own and still share one copy of the strings. */
#include "attach/symbols/debug_sections.h"

#include <endian.h>
#include <libdeflate.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

enum {
    COMPRESSED_ZSTD = 2, /* ELFCOMPRESS_ZSTD, which is newer than the glibc and libelf that we build with. */
    MAX_COMPRESSION_RATIO = 1000,
    /* A copy survives whatever happens to the file. Of a large section, most is never read. */
    LARGEST_COPY = 1 << 20,
    MAX_PACKAGE_UNITS = 1 << 20,
    INDEX_BYTES_PER_UNIT = 28, /* At least. */
};

static const char *const section_names[DEBUG_SECTION_COUNT] = {
    [DEBUG_ABBREV] = "abbrev",
    [DEBUG_ADDR] = "addr",
    [DEBUG_CU_INDEX] = "cu_index",
    [DEBUG_INFO] = "info",
    [DEBUG_LINE] = "line",
    [DEBUG_LINE_STR] = "line_str",
    [DEBUG_RANGES] = "ranges",
    [DEBUG_RNGLISTS] = "rnglists",
    [DEBUG_STR] = "str",
    [DEBUG_TYPES] = "types",
    [DEBUG_STR_OFFSETS] = "str_offsets",
};

struct image_header {
    Elf64_Ehdr file;
    Elf64_Shdr sections[DEBUG_SECTION_COUNT + 2];
    char names[DEBUG_SECTION_COUNT * sizeof ".debug_str_offsets.dwo"];
};

/* Where a section's bytes are in the file. */
struct stored_section {
    uint64_t offset, stored_size, size;
    uint32_t compression; /* Or 0. */
    bool is_mapped;
};

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static const char *name_suffix(enum debug_layout layout, enum debug_section section)
{
    return layout == DEBUG_WHOLE || section == DEBUG_CU_INDEX ? "" : ".dwo";
}

/* Returns DEBUG_SECTION_COUNT for a section that is not needed. */
static enum debug_section identify(const char *name, enum debug_layout layout)
{
    const char *prefix = strncmp(name, ".z", 2) == 0 ? ".zdebug_" : ".debug_";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return DEBUG_SECTION_COUNT;
    name += strlen(prefix);
    for (enum debug_section section = 0; section < DEBUG_SECTION_COUNT; section++) {
        size_t length = strlen(section_names[section]);
        if (strncmp(name, section_names[section], length) == 0 &&
            strcmp(name + length, name_suffix(layout, section)) == 0)
            return section;
    }
    return DEBUG_SECTION_COUNT;
}

static bool take_header(const struct elf_file *file, struct stored_section *stored, void *header, size_t size)
{
    if (stored->stored_size < size || !elf_file_read(file, stored->offset, header, size))
        return false;
    stored->offset += size;
    stored->stored_size -= size;
    return true;
}

static bool locate(const struct elf_file *file, const GElf_Shdr *header, const char *name,
                   struct stored_section *stored)
{
    *stored = (struct stored_section){header->sh_offset, header->sh_size, header->sh_size, 0, false};
    uint64_t file_size = (uint64_t)file->status.st_size;
    if (header->sh_offset > file_size || header->sh_size > file_size - header->sh_offset)
        return false;
    if (name[1] == 'z') {
        struct __attribute__((packed)) {
            char magic[4];
            uint64_t size;
        } gnu;
        if (!take_header(file, stored, &gnu, sizeof gnu))
            return false;
        stored->size = be64toh(gnu.size);
        stored->compression = ELFCOMPRESS_ZLIB;
    } else if (header->sh_flags & SHF_COMPRESSED) {
        Elf32_Chdr narrow = {0};
        Elf64_Chdr wide = {0};
        if (gelf_getclass(file->elf) == ELFCLASS32 ? !take_header(file, stored, &narrow, sizeof narrow)
                                                   : !take_header(file, stored, &wide, sizeof wide))
            return false;
        stored->size = narrow.ch_size | wide.ch_size;
        stored->compression = narrow.ch_type | wide.ch_type;
    }
    return stored->compression ? stored->size / MAX_COMPRESSION_RATIO <= stored->stored_size
                               : stored->size == stored->stored_size;
}

/* Of sections with the same name the last counts: in a .dwo file, those before it hold types. */
static bool locate_all(const struct elf_file *file, enum debug_layout layout, struct stored_section *stored)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        const char *name = elf_file_section_name(file, section, &header);
        enum debug_section which = identify(name, layout);
        if (which == DEBUG_SECTION_COUNT || header.sh_type == SHT_NOBITS || header.sh_flags & SHF_GROUP)
            continue;
        if (!locate(file, &header, name, &stored[which]))
            return false;
        stored[which].is_mapped =
            layout != DEBUG_SPLIT && !stored[which].compression && stored[which].size > LARGEST_COPY;
    }
    return true;
}

static bool take_from_budget(_Atomic uint64_t *budget, uint64_t bytes)
{
    for (uint64_t left = *budget; left >= bytes;)
        if (atomic_compare_exchange_weak(budget, &left, left - bytes))
            return true;
    return false;
}

/* Maps the stored bytes at the page `place`, or anywhere for NULL. Returns their start, or NULL. */
static char *map_stored(const struct elf_file *file, const struct stored_section *stored, char *place)
{
    size_t lead = stored->offset % page_size();
    char *pages = mmap(place, lead + stored->stored_size, PROT_READ, MAP_PRIVATE | (place ? MAP_FIXED : 0), file->fd,
                       (off_t)(stored->offset - lead));
    return pages == MAP_FAILED ? NULL : pages + lead;
}

static bool decompress(const struct stored_section *stored, const void *packed, void *unpacked)
{
    if (stored->compression == COMPRESSED_ZSTD)
        return ZSTD_decompress(unpacked, stored->size, packed, stored->stored_size) == stored->size;
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    bool ok = inflater && libdeflate_zlib_decompress(inflater, packed, stored->stored_size, unpacked, stored->size,
                                                     NULL) == LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    return ok;
}

/* Puts the section's bytes at or soon after `place`. Returns their start, or NULL. */
static char *load(const struct elf_file *file, const struct stored_section *stored, char *place)
{
    if (stored->is_mapped)
        return map_stored(file, stored, place);
    if (!stored->compression)
        return elf_file_read(file, stored->offset, place, stored->size) ? place : NULL;
    char *packed = map_stored(file, stored, NULL);
    if (!packed)
        return NULL;
    bool ok = decompress(stored, packed, place);
    size_t lead = stored->offset % page_size();
    munmap(packed - lead, lead + stored->stored_size);
    return ok ? place : NULL;
}

/* A mapped section may start anywhere in its first page. Zeroes follow, which end a last string that has no NUL. */
static size_t room_for(const struct stored_section *stored)
{
    return stored->size ? roundup(stored->size + sizeof(uint64_t), page_size()) + stored->is_mapped * page_size() : 0;
}

enum debug_status debug_sections_init(struct debug_sections *sections, struct elf_file *file, enum debug_layout layout,
                                      _Atomic uint64_t *budget)
{
    *sections = (struct debug_sections){.layout = layout};
    struct stored_section stored[DEBUG_SECTION_COUNT] = {0};
    if (!locate_all(file, layout, stored))
        return DEBUG_DAMAGED;
    sections->header_count = 1 + MIN(stored[DEBUG_CU_INDEX].size / INDEX_BYTES_PER_UNIT, MAX_PACKAGE_UNITS);
    size_t headers_size = roundup(sections->header_count * sizeof(struct image_header), page_size());
    size_t size = headers_size, copied = 0;
    for (size_t i = 0; i < DEBUG_SECTION_COUNT; i++) {
        size += room_for(&stored[i]);
        copied += stored[i].is_mapped ? 0 : stored[i].size;
    }
    if (!take_from_budget(budget, copied))
        return DEBUG_OVER_BUDGET;
    sections->budget = budget;
    sections->taken_from_budget = copied;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return DEBUG_OVER_BUDGET;
    sections->memory = memory;
    sections->size = size;
    char *place = memory + headers_size;
    for (size_t i = 0; i < DEBUG_SECTION_COUNT; place += room_for(&stored[i++])) {
        char *start = stored[i].size ? load(file, &stored[i], place) : place;
        if (!start)
            return DEBUG_DAMAGED;
        sections->contents.of[i] = cursor_over(start, stored[i].size);
        if (stored[i].is_mapped)
            sections->mapped_file = file;
    }
    return DEBUG_READ;
}

void debug_sections_deinit(struct debug_sections *sections)
{
    if (sections->memory)
        munmap(sections->memory, sections->size);
    if (sections->budget)
        *sections->budget += sections->taken_from_budget;
    *sections = (struct debug_sections){0};
}

static void write_header(struct image_header *header, enum debug_layout layout, const struct debug_contents *parts)
{
    enum { NAMES_SECTION = 1 };
    header->file = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                    BYTE_ORDER == LITTLE_ENDIAN ? ELFDATA2LSB : ELFDATA2MSB, EV_CURRENT},
        .e_type = ET_DYN,
        .e_version = EV_CURRENT,
        .e_shoff = offsetof(struct image_header, sections),
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = NAMES_SECTION + 1,
        .e_shstrndx = NAMES_SECTION,
    };
    header->sections[NAMES_SECTION] = (Elf64_Shdr){
        .sh_type = SHT_STRTAB, .sh_offset = offsetof(struct image_header, names), .sh_size = sizeof header->names};
    size_t name = 1;
    for (enum debug_section section = 0; section < DEBUG_SECTION_COUNT; section++) {
        const struct cursor *part = &parts->of[section];
        /* With the index, libdw would look for the unit's parts again. */
        if (section == DEBUG_CU_INDEX || !cursor_has_more(part))
            continue;
        header->sections[header->file.e_shnum++] = (Elf64_Shdr){.sh_name = (Elf64_Word)name,
                                                                .sh_type = SHT_PROGBITS,
                                                                .sh_offset = part->at - (uintptr_t)header,
                                                                .sh_size = part->end - part->at,
                                                                .sh_addralign = 1};
        name += 1 + (size_t)snprintf(header->names + name, sizeof header->names - name, ".debug_%s%s",
                                     section_names[section], name_suffix(layout, section));
    }
}

Dwarf *debug_sections_open(struct debug_sections *sections, const struct debug_contents *parts)
{
    if (!sections->memory || sections->headers_used == sections->header_count)
        return NULL;
    struct image_header *header = (struct image_header *)sections->memory + sections->headers_used++;
    write_header(header, sections->layout, parts);
    Elf *elf = elf_memory((char *)header, sections->size - (size_t)((char *)header - sections->memory));
    Dwarf *dwarf = elf ? dwarf_begin_elf(elf, DWARF_C_READ, NULL) : NULL;
    if (!dwarf)
        elf_end(elf);
    return dwarf;
}

void debug_sections_close(Dwarf *dwarf)
{
    Elf *elf = dwarf_getelf(dwarf);
    dwarf_end(dwarf);
    elf_end(elf);
}
