#include "attach/symbols/elf_file.h"

#include "attach/base/clock.h"
#include "attach/base/memory.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <libdeflate.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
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

static struct build_id read_build_id(Elf *elf)
{
    const void *bytes = NULL;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
    return size > 0 ? build_id_make(bytes, size) : build_id_from_segments(elf);
}

bool elf_file_read(const struct elf_file *file, uint64_t offset, void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(pread(file->fd, (char *)buffer + done, size - done, (off_t)(offset + done)));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

enum { CHECKSUM_PIECE = 16 << 10, FINGERPRINT_PIECES = 128 };

/* The CRC-32 of one piece in every `stride`, counted from the last; or -1 if the file cannot be read. */
static uint64_t checksum_pieces(const struct elf_file *file, uint64_t stride)
{
    char piece[CHECKSUM_PIECE];
    uint64_t size = (uint64_t)file->status.st_size;
    uint32_t checksum = 0;
    for (uint64_t at = (size - 1) / sizeof piece % stride * sizeof piece; at < size; at += stride * sizeof piece) {
        size_t length = MIN(sizeof piece, size - at);
        if (!elf_file_read(file, at, piece, length))
            return UINT64_MAX;
        checksum = libdeflate_crc32(checksum, piece, length);
    }
    return checksum;
}

bool elf_file_has_checksum(const struct elf_file *file, uint32_t checksum)
{
    return checksum_pieces(file, 1) == checksum;
}

/* The target waits while its files are opened, so a large one is only sampled. */
static uint64_t read_fingerprint(const struct elf_file *file)
{
    return checksum_pieces(file, 1 + (uint64_t)file->status.st_size / CHECKSUM_PIECE / FINGERPRINT_PIECES);
}

static uint64_t modification_time(const struct stat *status)
{
    return (uint64_t)status->st_mtim.tv_sec * SECOND + (uint64_t)status->st_mtim.tv_nsec;
}

/* A file of terabytes that is all holes costs its maker nothing, and would keep us reading for hours. */
static bool is_mostly_holes(const struct stat *status)
{
    enum { BLOCK_BYTES = 512, HARMLESS_SIZE = 1 << 30, MAX_SIZE_PER_STORED_BYTE = 100 };
    return status->st_size > HARMLESS_SIZE &&
           status->st_size / BLOCK_BYTES / MAX_SIZE_PER_STORED_BYTE > status->st_blocks;
}

static struct elf_file *create(int fd, Elf_Cmd access)
{
    if (fd < 0)
        return NULL;
    struct elf_file *file = xcalloc(1, sizeof *file);
    file->fd = fd;
    if (fstat(fd, &file->status) == 0 && S_ISREG(file->status.st_mode) && !is_mostly_holes(&file->status))
        file->elf = elf_begin(fd, access, NULL);
    if (elf_kind(file->elf) != ELF_K_ELF) {
        elf_file_destroy(file);
        return NULL;
    }
    file->build_id = read_build_id(file->elf);
    file->fingerprint = file->build_id.size ? 0 : read_fingerprint(file);
    file->verified_ns = modification_time(&file->status);
    return file;
}

struct elf_file *elf_file_create(int fd)
{
    return create(fd, ELF_C_READ);
}

struct elf_file *elf_file_create_mapped(int fd)
{
    return create(fd, ELF_C_READ_MMAP);
}

void elf_file_destroy(struct elf_file *file)
{
    if (!file)
        return;
    elf_end(file->elf);
    close(file->fd);
    free(file);
}

static bool has_same_contents(const struct elf_file *file)
{
    if (!file->build_id.size)
        return read_fingerprint(file) == file->fingerprint;
    Elf *elf = elf_begin(file->fd, ELF_C_READ, NULL);
    struct build_id now = elf_kind(elf) == ELF_K_ELF ? read_build_id(elf) : (struct build_id){0};
    elf_end(elf);
    return build_id_equal(&now, &file->build_id);
}

bool elf_file_changed(struct elf_file *file)
{
    if (!file)
        return false;
    struct stat now;
    if (fstat(file->fd, &now) != 0 || now.st_size != file->status.st_size)
        return true;
    if (modification_time(&now) != file->verified_ns && !has_same_contents(file))
        return true;
    file->verified_ns = modification_time(&now);
    return false;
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
