#include "attach/symbols/elf_file.h"

#include "attach/base/memory.h"

#include <elfutils/libdwelf.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct build_id build_id_make(const void *bytes, ssize_t size)
{
    struct build_id id = {0};
    if (size > 0 && (size_t)size <= sizeof id.bytes) {
        id.size = (size_t)size;
        memcpy(id.bytes, bytes, id.size);
    }
    return id;
}

bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
    return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

/* An image copied from memory has lost its sections, though its header still counts them. */
static struct build_id build_id_from_segments(Elf *elf)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_NOTE)
            continue;
        Elf_Data *notes = elf_getdata_rawchunk(elf, (int64_t)segment.p_offset, segment.p_filesz,
                                               segment.p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
        GElf_Nhdr note;
        for (size_t next = 0, name, value; notes && (next = gelf_getnote(notes, next, &note, &name, &value));) {
            const char *bytes = notes->d_buf;
            if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
                memcmp(bytes + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0)
                return build_id_make(bytes + value, note.n_descsz);
        }
    }
    return (struct build_id){0};
}

struct elf_file *elf_file_create(int fd)
{
    if (fd < 0)
        return NULL;
    struct elf_file *file = xcalloc(1, sizeof *file);
    file->fd = fd;
    /* Private, because debug_sections_init() edits section headers. */
    if (fstat(fd, &file->status) == 0 && S_ISREG(file->status.st_mode))
        file->elf = elf_begin(fd, ELF_C_READ_MMAP_PRIVATE, NULL);
    if (elf_kind(file->elf) != ELF_K_ELF) {
        elf_file_destroy(file);
        return NULL;
    }
    const void *bytes = NULL;
    ssize_t size = dwelf_elf_gnu_build_id(file->elf, &bytes);
    file->build_id = size > 0 ? build_id_make(bytes, size) : build_id_from_segments(file->elf);
    return file;
}

void elf_file_destroy(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    close(file->fd);
    free(file);
}

bool elf_file_changed(const struct elf_file *file)
{
    struct stat now;
    return file && (fstat(file->fd, &now) != 0 || now.st_size != file->status.st_size ||
                    memcmp(&now.st_mtim, &file->status.st_mtim, sizeof now.st_mtim) != 0);
}

const char *elf_file_section_name(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header)
{
    size_t names;
    if (!gelf_getshdr(section, header) || elf_getshdrstrndx(file->elf, &names) != 0)
        return "";
    const char *name = elf_strptr(file->elf, names, header->sh_name);
    return name ? name : "";
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
        if (strcmp(elf_file_section_name(file, section, &header), name) == 0 && header.sh_type != SHT_NOBITS)
            return section;
    return NULL;
}

bool elf_file_has_dwarf(const struct elf_file *file)
{
    return file && (elf_file_section(file, ".debug_info") || elf_file_section(file, ".zdebug_info"));
}
