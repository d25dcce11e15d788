#include "attach/symbols/search.h"

#include "attach/base/memory.h"
#include "attach/symbols/rooted_path.h"

#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <libdeflate.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"

enum { OUR_ROOT = -1 };

/* What is wanted, and the best file so far: one with DWARF ends the search, one with only symbols does not. */
struct wanted {
    const struct build_id *id;
    bool has_checksum;
    GElf_Word checksum;
    struct elf_file *found;
};

static bool is_wanted(const struct wanted *wanted, const struct elf_file *file)
{
    if (wanted->id->size && (file->build_id.size || !wanted->has_checksum))
        return build_id_equal(wanted->id, &file->build_id);
    size_t size;
    const char *bytes = wanted->has_checksum ? elf_rawfile(file->elf, &size) : NULL;
    return bytes && libdeflate_crc32(0, bytes, size) == wanted->checksum;
}

static void try_descriptor(struct wanted *wanted, int fd)
{
    struct elf_file *file = elf_file_create(fd);
    if (file && (!wanted->found || elf_file_has_dwarf(file)) && is_wanted(wanted, file)) {
        elf_file_destroy(wanted->found);
        wanted->found = file;
    } else {
        elf_file_destroy(file);
    }
}

__attribute__((format(printf, 3, 4))) static void try_path(struct wanted *wanted, int root_fd, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    if (length < PATH_MAX && !elf_file_has_dwarf(wanted->found))
        try_descriptor(wanted, rooted_path_open(root_fd, path));
}

static void try_build_id(struct wanted *wanted, const struct search *search)
{
    char hex[2 * sizeof wanted->id->bytes + 1];
    if (wanted->id->size < 2)
        return;
    for (size_t i = 0; i < wanted->id->size; i++)
        snprintf(hex + 2 * i, sizeof "00", "%02x", wanted->id->bytes[i]);
    for (size_t i = 0; i < search->debug_dir_count; i++)
        try_path(wanted, OUR_ROOT, "%s/.build-id/%.2s/%s.debug", search->debug_dirs[i], hex, hex + 2);
    try_path(wanted, OUR_ROOT, SYSTEM_DEBUG_DIR "/.build-id/%.2s/%s.debug", hex, hex + 2);
    if (search->root_fd != OUR_ROOT)
        try_path(wanted, search->root_fd, SYSTEM_DEBUG_DIR "/.build-id/%.2s/%s.debug", hex, hex + 2);
}

/* The length of the module's folder with its slash, for "%.*s". */
static int folder_length(const struct search *search)
{
    return (int)(basename(search->path) - search->path);
}

static void try_debug_dirs(struct wanted *wanted, const struct search *search, const char *name, const char *suffix)
{
    for (size_t i = 0; i < search->debug_dir_count; i++) {
        try_path(wanted, OUR_ROOT, "%s/%s%s", search->debug_dirs[i], name, suffix);
        try_path(wanted, OUR_ROOT, "%s/%.*s%s%s", search->debug_dirs[i], folder_length(search), search->path, name,
                 suffix);
    }
}

struct elf_file *search_image(const struct search *search, const struct build_id *id)
{
    int fd = rooted_path_open(search->root_fd, search->path);
    if (!id->size)
        return elf_file_create(fd);
    struct wanted wanted = {.id = id};
    try_descriptor(&wanted, fd);
    return wanted.found;
}

struct elf_file *search_debug_file(const struct search *search, const struct build_id *id, const struct elf_file *image)
{
    struct wanted wanted = {.id = id};
    try_build_id(&wanted, search);
    try_debug_dirs(&wanted, search, basename(search->path), ".debug");
    try_debug_dirs(&wanted, search, basename(search->path), "");
    const char *link = image ? dwelf_elf_gnu_debuglink(image->elf, &wanted.checksum) : NULL;
    if (link && !strchr(link, '/')) {
        wanted.has_checksum = true;
        int length = folder_length(search);
        try_debug_dirs(&wanted, search, link, "");
        try_path(&wanted, search->root_fd, "%.*s%s", length, search->path, link);
        try_path(&wanted, search->root_fd, "%.*s.debug/%s", length, search->path, link);
        try_path(&wanted, search->root_fd, SYSTEM_DEBUG_DIR "/%.*s%s", length, search->path, link);
    }
    return wanted.found;
}

const char *search_shared_link(const struct elf_file *debug_file, struct build_id *id)
{
    const Elf_Data *link = elf_getdata(elf_file_section(debug_file, ".gnu_debugaltlink"), NULL);
    const char *path = link ? link->d_buf : NULL;
    const char *path_end = path ? memchr(path, '\0', link->d_size) : NULL;
    if (!path_end)
        return NULL;
    *id = build_id_make(path_end + 1, path + link->d_size - (path_end + 1));
    return path;
}

struct elf_file *search_shared_file(const struct search *search, const struct elf_file *debug_file)
{
    struct build_id id;
    struct wanted wanted = {.id = &id};
    const char *link = search_shared_link(debug_file, &id);
    if (!link)
        return NULL;
    try_build_id(&wanted, search);
    try_debug_dirs(&wanted, search, basename(link), "");
    const char *in_debug_dir = strstr(link, "/.dwz/");
    if (in_debug_dir && !strstr(in_debug_dir, "/../")) {
        try_debug_dirs(&wanted, search, in_debug_dir, "");
        try_path(&wanted, OUR_ROOT, SYSTEM_DEBUG_DIR "%s", in_debug_dir);
        try_path(&wanted, search->root_fd, SYSTEM_DEBUG_DIR "%s", in_debug_dir);
    }
    try_path(&wanted, search->root_fd, "%.*s%s", link[0] == '/' ? 0 : folder_length(search), search->path, link);
    return wanted.found;
}

struct elf_file *search_debuginfod(const struct build_id *id)
{
    const char *servers = getenv("DEBUGINFOD_URLS");
    /* Loaded on demand: linking it would make every command start curl and a TLS library. */
    void *library = id->size && servers && *servers ? dlopen("libdebuginfod.so.1", RTLD_NOW) : NULL;
    if (!library)
        return NULL;
    void *(*begin)(void) = dlsym(library, "debuginfod_begin");
    int (*find)(void *, const uint8_t *, int, char **) = dlsym(library, "debuginfod_find_debuginfo");
    void (*end)(void *) = dlsym(library, "debuginfod_end");
    struct wanted wanted = {.id = id};
    void *client = begin();
    if (client) {
        try_descriptor(&wanted, find(client, id->bytes, (int)id->size, NULL));
        end(client);
    }
    return wanted.found;
}
