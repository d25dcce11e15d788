#include "attach/symbols/debug_sections.h"

#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zstd.h>

/* COMPRESSED_ZSTD is ELFCOMPRESS_ZSTD, which is newer than the glibc and libelf that we build with. */
enum { COMPRESSED_ZSTD = 2, MAX_COMPRESSION_RATIO = 1000 };

static const char prefix[] = ".debug_";

static bool is_needed(const char *name)
{
    static const char *const needed[] = {"abbrev", "addr",     "info", "line",        "line_str",
                                         "ranges", "rnglists", "str",  "str_offsets", "types"};
    for (size_t i = 0; i < LENGTH_OF(needed); i++)
        if (strncmp(name, prefix, strlen(prefix)) == 0 && strcmp(name + strlen(prefix), needed[i]) == 0)
            return true;
    return false;
}

uint64_t debug_sections_unpacked_size(const struct elf_file *file)
{
    uint64_t total = 0;
    for (Elf_Scn *section = NULL; file && (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        GElf_Chdr compression;
        if (is_needed(elf_file_section_name(file, section, &header)) && gelf_getchdr(section, &compression))
            total += MIN(compression.ch_size, header.sh_size * MAX_COMPRESSION_RATIO);
    }
    return total;
}

static bool decompress(const GElf_Chdr *header, const void *packed, size_t packed_size, void *unpacked)
{
    if (header->ch_type == COMPRESSED_ZSTD)
        return ZSTD_decompress(unpacked, header->ch_size, packed, packed_size) == header->ch_size;
    struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
    bool ok = inflater && libdeflate_zlib_decompress(inflater, packed, packed_size, unpacked, header->ch_size, NULL) ==
                              LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(inflater);
    return ok;
}

static bool unpack(struct debug_sections *sections, Elf *elf, Elf_Scn *section)
{
    GElf_Chdr header;
    Elf_Data *data = elf_getdata(section, NULL);
    if (!data || !gelf_getchdr(section, &header) || header.ch_size / MAX_COMPRESSION_RATIO > data->d_size)
        return false;
    size_t header_size = gelf_fsize(elf, ELF_T_CHDR, 1, EV_CURRENT);
    /* Lack of memory costs only the names. The spare byte ends a last string that has no NUL. */
    void *unpacked = calloc(header.ch_size + 1, 1);
    if (!unpacked || !decompress(&header, (char *)data->d_buf + header_size, data->d_size - header_size, unpacked)) {
        free(unpacked);
        return false;
    }
    ARRAY_PUSH(&sections->unpacked, unpacked);
    data->d_buf = unpacked;
    data->d_size = header.ch_size;
    data->d_type = ELF_T_BYTE;
    return true;
}

void debug_sections_init(struct debug_sections *sections, struct elf_file *file)
{
    *sections = (struct debug_sections){0};
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        const char *name = elf_file_section_name(file, section, &header);
        if (strncmp(name, prefix, strlen(prefix)) != 0 || !(header.sh_flags & SHF_COMPRESSED))
            continue;
        if (!is_needed(name) || !unpack(sections, file->elf, section))
            header.sh_type = SHT_NOBITS;
        header.sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
        gelf_update_shdr(section, &header);
    }
    sections->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
}

void debug_sections_deinit(struct debug_sections *sections)
{
    dwarf_end(sections->dwarf);
    for (size_t i = 0; i < sections->unpacked.count; i++)
        free(sections->unpacked.items[i]);
    free(sections->unpacked.items);
}
