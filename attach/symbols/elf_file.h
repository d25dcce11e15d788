/* One ELF file, which may be malformed, and which its owner may rewrite at any time. So libelf reads it, and does not
 * map it: what has been read stays valid. */
#pragma once

#include <gelf.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct build_id {
    size_t size; /* 0 when there is none. */
    uint8_t bytes[64];
};

/* A missing id, a failure's negative size and an absurdly long id all give none. */
struct build_id build_id_make(const void *bytes, ssize_t size);
bool build_id_equal(const struct build_id *a, const struct build_id *b);

struct elf_file {
    int fd;
    Elf *elf;
    struct stat status; /* When it was opened. */
    struct build_id build_id;
    uint64_t fingerprint;         /* Of the contents, where there is no build id. */
    _Atomic uint64_t verified_ns; /* The modification time at which the contents were last found to be the same. */
};

/* Takes the descriptor, which may be -1. Returns NULL unless it is a regular ELF file. */
struct elf_file *elf_file_create(int fd);

/* Quicker for one look at large tables. It must live within a mapping guard, and what was read may change. */
struct elf_file *elf_file_create_mapped(int fd);

/* These three take NULL too. */
void elf_file_destroy(struct elf_file *file);
bool elf_file_has_dwarf(const struct elf_file *file);

/* Whether it was overwritten in place with something else. A new time, mode, owner or name changes nothing. */
bool elf_file_changed(struct elf_file *file);

/* Reads all `size` bytes or fails. */
bool elf_file_read(const struct elf_file *file, uint64_t offset, void *buffer, size_t size);

/* Whether the whole file has the CRC-32 that a debug link gives. */
bool elf_file_has_checksum(const struct elf_file *file, uint32_t checksum);

/* Fills in the header and returns the section's name, which is empty for a malformed one. */
const char *elf_file_section_name(const struct elf_file *file, Elf_Scn *section, GElf_Shdr *header);

/* Returns NULL unless the section has contents. */
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name);
