#include "attach/symbols/debug_files.h"

#include "attach/base/memory.h"
#include "attach/symbols/rooted_path.h"

#include <dlfcn.h>
#include <elfutils/libdwelf.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SYSTEM_DEBUG_DIR "/usr/lib/debug"

struct wanted_file {
    const struct build_id *id;
    bool has_checksum;
    GElf_Word checksum;
    /* If this is set, it alone decides. */
    bool (*accept)(void *context, struct elf_file *file);
    void *context;

    struct elf_file *found; /* The best so far. */
    bool is_settled;        /* A file with only symbols does not end the search. */
};

static bool is_wanted(const struct wanted_file *wanted, struct elf_file *file)
{
    if (wanted->accept)
        return wanted->accept(wanted->context, file);
    if (wanted->found && !elf_file_has_dwarf(file))
        return false;
    if (wanted->id->size && (file->build_id.size || !wanted->has_checksum))
        return build_id_equal(wanted->id, &file->build_id);
    return wanted->has_checksum && elf_file_has_checksum(file, wanted->checksum);
}

static void try_descriptor(struct wanted_file *wanted, int fd)
{
    struct elf_file *file = elf_file_create(fd);
    if (file && is_wanted(wanted, file)) {
        elf_file_destroy(wanted->found);
        wanted->found = file;
        wanted->is_settled = wanted->accept || elf_file_has_dwarf(file);
    } else {
        elf_file_destroy(file);
    }
}

__attribute__((format(printf, 3, 4))) static void try_path(struct wanted_file *wanted, int root_fd, const char *format,
                                                           ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    if (length < PATH_MAX && !wanted->is_settled)
        try_descriptor(wanted, rooted_path_open(root_fd, path));
}

/* A path that the target chose must not lead out of the folder of ours that it is appended to. */
static bool climbs(const char *path)
{
    return strncmp(path, "../", strlen("../")) == 0 || strstr(path, "/../");
}

static void try_build_id(struct wanted_file *wanted, const struct file_search *search)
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
static int folder_length(const struct file_search *search)
{
    return (int)(basename(search->path) - search->path);
}

static void try_debug_dirs(struct wanted_file *wanted, const struct file_search *search, const char *name,
                           const char *suffix)
{
    for (size_t i = 0; i < search->debug_dir_count; i++) {
        try_path(wanted, OUR_ROOT, "%s/%s%s", search->debug_dirs[i], name, suffix);
        if (!climbs(search->path))
            try_path(wanted, OUR_ROOT, "%s/%.*s%s%s", search->debug_dirs[i], folder_length(search), search->path, name,
                     suffix);
    }
}

struct elf_file *debug_files_find_image(const struct file_search *search, const struct build_id *id)
{
    int fd = rooted_path_open(search->root_fd, search->path);
    if (!id->size)
        return elf_file_create(fd);
    struct wanted_file wanted = {.id = id};
    try_descriptor(&wanted, fd);
    return wanted.found;
}

struct elf_file *debug_files_find_separate(const struct file_search *search, const struct build_id *id,
                                           const struct elf_file *image)
{
    struct wanted_file wanted = {.id = id};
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

const char *debug_files_read_shared_link(const struct elf_file *debug_file, struct build_id *id)
{
    const Elf_Data *link = elf_getdata(elf_file_section(debug_file, ".gnu_debugaltlink"), NULL);
    const char *path = link ? link->d_buf : NULL;
    const char *path_end = path ? memchr(path, '\0', link->d_size) : NULL;
    if (!path_end)
        return NULL;
    *id = build_id_make(path_end + 1, path + link->d_size - (path_end + 1));
    return path;
}

struct elf_file *debug_files_find_shared(const struct file_search *search, const struct elf_file *debug_file)
{
    struct build_id id;
    struct wanted_file wanted = {.id = &id};
    const char *link = debug_files_read_shared_link(debug_file, &id);
    if (!link)
        return NULL;
    try_build_id(&wanted, search);
    try_debug_dirs(&wanted, search, basename(link), "");
    const char *in_debug_dir = strstr(link, "/.dwz/");
    if (in_debug_dir && !climbs(in_debug_dir)) {
        try_debug_dirs(&wanted, search, in_debug_dir, "");
        try_path(&wanted, OUR_ROOT, SYSTEM_DEBUG_DIR "%s", in_debug_dir);
        try_path(&wanted, search->root_fd, SYSTEM_DEBUG_DIR "%s", in_debug_dir);
    }
    try_path(&wanted, search->root_fd, "%.*s%s", link[0] == '/' ? 0 : folder_length(search), search->path, link);
    return wanted.found;
}

static bool is_package(void *context, struct elf_file *file)
{
    (void)context;
    return elf_file_section(file, ".debug_cu_index");
}

struct elf_file *debug_files_find_package(const struct file_search *search)
{
    struct wanted_file wanted = {.accept = is_package};
    try_debug_dirs(&wanted, search, basename(search->path), ".dwp");
    try_path(&wanted, search->root_fd, "%s.dwp", search->path);
    try_path(&wanted, search->root_fd, SYSTEM_DEBUG_DIR "/%s.dwp", search->path);
    return wanted.found;
}

bool debug_files_try_split(const struct file_search *search, const char *directory, const char *name,
                           bool (*accept)(void *context, struct elf_file *file), void *context)
{
    struct wanted_file wanted = {.accept = accept, .context = context};
    int length = folder_length(search);
    if (name[0] != '/' && directory)
        try_path(&wanted, search->root_fd, "%.*s%s/%s", directory[0] == '/' ? 0 : length, search->path, directory,
                 name);
    try_path(&wanted, search->root_fd, "%.*s%s", name[0] == '/' ? 0 : length, search->path, name);
    try_path(&wanted, search->root_fd, "%.*s%s", length, search->path, basename(name));
    try_debug_dirs(&wanted, search, basename(name), "");
    elf_file_destroy(wanted.found);
    return wanted.is_settled;
}

struct elf_file *debug_files_download(const struct build_id *id)
{
    const char *servers = getenv("DEBUGINFOD_URLS");
    /* Loaded on demand: linking it would make every command start curl and a TLS library. */
    void *library = id->size && servers && *servers ? dlopen("libdebuginfod.so.1", RTLD_NOW) : NULL;
    if (!library)
        return NULL;
    void *(*begin)(void) = dlsym(library, "debuginfod_begin");
    int (*find)(void *, const uint8_t *, int, char **) = dlsym(library, "debuginfod_find_debuginfo");
    void (*end)(void *) = dlsym(library, "debuginfod_end");
    struct wanted_file wanted = {.id = id};
    void *client = begin();
    if (client) {
        try_descriptor(&wanted, find(client, id->bytes, (int)id->size, NULL));
        end(client);
    }
    return wanted.found;
}
