#include "attach/process/maps.h"

#include "attach/process/procfs.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Reads a number and the separator after it. */
static uint64_t take_number(char **text, int base)
{
    uint64_t number = strtoull(*text, text, base);
    *text += **text != '\0';
    return number;
}

static struct mapping parse_line(char *line)
{
    struct mapping mapping = {0};
    mapping.start = take_number(&line, 16);
    mapping.end = take_number(&line, 16);
    for (; *line && *line != ' '; line++) {
        mapping.protection |= *line == 'r' ? PROT_READ : *line == 'w' ? PROT_WRITE : *line == 'x' ? PROT_EXEC : 0;
        mapping.shared |= *line == 's';
    }
    mapping.offset = take_number(&line, 16);
    unsigned device_major = (unsigned)take_number(&line, 16);
    mapping.device = makedev(device_major, (unsigned)take_number(&line, 16));
    mapping.inode = take_number(&line, 10);
    line += strspn(line, " ");
    mapping.path = line;

    static const char suffix[] = " (deleted)";
    size_t length = strlen(line);
    mapping.deleted = length >= sizeof suffix && strcmp(line + length - strlen(suffix), suffix) == 0;
    if (mapping.deleted)
        line[length - strlen(suffix)] = '\0';
    return mapping;
}

bool maps_init(struct maps *maps, const struct process *process, struct error *error)
{
    *maps = (struct maps){.text = procfs_read_descriptor(process_open_entry(process, "maps", O_RDONLY), NULL)};
    if (!maps->text)
        return error_set(error, "cannot read its mappings: %m");
    for (char *rest = maps->text, *line; (line = strsep(&rest, "\n")) && *line;)
        ARRAY_PUSH(&maps->mappings, parse_line(line));
    return true;
}

void maps_deinit(struct maps *maps)
{
    free(maps->mappings.items);
    free(maps->text);
    *maps = (struct maps){0};
}

static int compare_address(const void *key, const void *item)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = item;
    return address < mapping->start ? -1 : address >= mapping->end;
}

const struct mapping *maps_find(const struct maps *maps, uint64_t address)
{
    if (!maps->mappings.count)
        return NULL;
    return bsearch(&address, maps->mappings.items, maps->mappings.count, sizeof(struct mapping), compare_address);
}

bool maps_is_memfd(const struct mapping *mapping, const char *name)
{
    static const char prefix[] = "/memfd:";
    return strncmp(mapping->path, prefix, strlen(prefix)) == 0 && strcmp(mapping->path + strlen(prefix), name) == 0;
}

const struct mapping *maps_find_memfd(const struct maps *maps, const char *name)
{
    for (size_t i = 0; i < maps->mappings.count; i++)
        if (maps_is_memfd(&maps->mappings.items[i], name))
            return &maps->mappings.items[i];
    return NULL;
}

bool maps_have_same_file(const struct mapping *one, const struct mapping *other)
{
    return one->inode && one->inode == other->inode && one->device == other->device;
}

const struct mapping *maps_find_header(const struct maps *maps, const struct mapping *mapping)
{
    if (!mapping->inode)
        return strcmp(mapping->path, "[vdso]") == 0 ? mapping : NULL;
    /* Some linkers start several segments in the file's first page. Of those, only the lowest is the header. */
    const struct mapping *header = NULL;
    for (size_t i = (size_t)(mapping - maps->mappings.items) + 1; i-- > 0;) {
        const struct mapping *other = &maps->mappings.items[i];
        bool is_first_page = maps_have_same_file(other, mapping) && !other->offset;
        if (header &&
            !(is_first_page && other->end == header->start && other->end - other->start <= (uint64_t)getpagesize()))
            break;
        if (is_first_page)
            header = other;
    }
    return header;
}
