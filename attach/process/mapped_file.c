/* Gets at the contents of a mapped file, whatever has become of its name. */
#include "attach/process/maps.h"
#include "attach/process/object.h"
#include "attach/process/procfs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define LARGEST_IMAGE (UINT64_C(4) << 30)

/* Takes an O_PATH handle, so that a device or a FIFO under the same name is never opened. Waits for no lease. */
static int open_if_mapped(int handle, const struct mapping *mapping)
{
    if (handle < 0)
        return -1;
    struct stat file;
    /* Overlayfs and btrfs give stat another device than the maps, and may put a layer in the inode's high bits. */
    if (fstat(handle, &file) == 0 && S_ISREG(file.st_mode) &&
        (major(file.st_dev) == 0 ? (uint32_t)file.st_ino == (uint32_t)mapping->inode
                                 : file.st_ino == mapping->inode && file.st_dev == mapping->device))
        return procfs_reopen(handle, O_RDONLY | O_NONBLOCK);
    close(handle);
    return -1;
}

static int open_on_disk(const struct process *process, const struct mapping *mapping)
{
    char *in_map_files = xasprintf("map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    char *in_root = xasprintf("root%s", mapping->path);
    const char *entries[] = {in_map_files, "exe", mapping->deleted ? NULL : in_root};
    int file = -1;
    for (size_t i = 0; i < LENGTH_OF(entries) && entries[i] && file < 0; i++)
        file = open_if_mapped(process_open_entry(process, entries[i], O_PATH), mapping);
    /* The paths of a process in a chroot are shown from our root. */
    if (file < 0 && !mapping->deleted)
        file = open_if_mapped(open(mapping->path, O_PATH | O_CLOEXEC), mapping);
    free(in_map_files);
    free(in_root);
    return file;
}

static void copy_segment(const struct process *process, const struct mapped_object *object, const Elf64_Phdr *segment,
                         char *image)
{
    /* What cannot be read stays zero, which readers of ELF files reject by themselves. */
    process_read(process, object->bias + segment->p_vaddr, image + segment->p_offset, segment->p_filesz);
    if (segment->p_type != PT_DYNAMIC)
        return;
    /* The loader has turned the offsets in there into addresses. */
    for (size_t at = 0; at + sizeof(Elf64_Dyn) <= segment->p_filesz; at += sizeof(Elf64_Dyn)) {
        Elf64_Dyn entry;
        memcpy(&entry, image + segment->p_offset + at, sizeof entry);
        if (object_contains(object, entry.d_un.d_ptr))
            entry.d_un.d_ptr -= object->bias;
        memcpy(image + segment->p_offset + at, &entry, sizeof entry);
    }
}

static int rebuild_from_memory(const struct process *process, uint64_t address)
{
    struct mapped_object object;
    struct program_headers headers;
    if (!object_init_layout(&object, process, address, &headers))
        return -1;
    uint64_t size = sizeof(Elf64_Ehdr);
    for (size_t i = 0; i < headers.count; i++) {
        const Elf64_Phdr *segment = &headers.items[i];
        if (segment->p_offset > LARGEST_IMAGE || segment->p_filesz > LARGEST_IMAGE)
            return -1;
        if (segment->p_offset + segment->p_filesz > size)
            size = segment->p_offset + segment->p_filesz;
    }

    int file = memfd_create("mapped object", MFD_CLOEXEC);
    if (file < 0)
        return -1;
    char *image = ftruncate(file, (off_t)size) ? MAP_FAILED : mmap(NULL, size, PROT_WRITE, MAP_SHARED, file, 0);
    if (image == MAP_FAILED) {
        close(file);
        return -1;
    }
    static const uint32_t copied[] = {PT_LOAD, PT_DYNAMIC};
    for (size_t type = 0; type < LENGTH_OF(copied); type++)
        for (size_t i = 0; i < headers.count; i++)
            if (headers.items[i].p_type == copied[type])
                copy_segment(process, &object, &headers.items[i], image);
    Elf64_Ehdr *header = (Elf64_Ehdr *)image;
    header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
    munmap(image, size);
    return file;
}

/* Whether the mapping holds some of a segment, from the place in a file that the loader would have mapped there. */
static bool holds_segment(const struct mapping *mapping, const Elf64_Phdr *segment, uint64_t bias)
{
    uint64_t start = bias + segment->p_vaddr;
    return segment->p_type == PT_LOAD && mapping->inode && !mapping->shared && mapping->end > start &&
           mapping->start < start + segment->p_filesz && mapping->start - mapping->offset == start - segment->p_offset;
}

const struct mapping *maps_find_object_file(const struct maps *maps, const struct process *process, uint64_t address)
{
    const struct mapping *first = maps_find(maps, address), *found = NULL;
    struct mapped_object object;
    struct program_headers headers;
    if (!first || !object_init_layout(&object, process, address, &headers))
        return NULL;
    /* The last one counts, which holds data: a copy of the code may be in a file too, such as one on hugetlbfs. */
    const struct mapping *end = maps->mappings.items + maps->mappings.count;
    for (const struct mapping *mapping = first; mapping < end && mapping->start < object.end; mapping++)
        for (size_t i = 0; i < headers.count; i++)
            if (holds_segment(mapping, &headers.items[i], object.bias))
                found = mapping;
    /* The loader may still be splitting the later mappings, and map_files needs exact bounds. */
    return found && maps_have_same_file(first, found) ? first : found;
}

int maps_open_file(const struct maps *maps, const struct process *process, uint64_t address)
{
    const struct mapping *of_object = maps_find_object_file(maps, process, address);
    const struct mapping *mapping = of_object ? of_object : maps_find(maps, address);
    if (!mapping)
        return -1;
    int file = mapping->inode ? open_on_disk(process, mapping) : -1;
    if (file < 0 && of_object)
        return rebuild_from_memory(process, address);
    const struct mapping *header = file < 0 ? maps_find_header(maps, mapping) : NULL;
    return header ? rebuild_from_memory(process, header->start) : file;
}
