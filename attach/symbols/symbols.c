#include "attach/symbols/symbols.h"

#include "attach/symbols/debug_files.h"
#include "attach/symbols/debug_info.h"
#include "attach/symbols/symbol_table.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct symbol_file {
    struct build_id build_id;
    struct symbol_cache *cache;
    atomic_bool has_lost_file; /* The same build is then opened afresh. */
    struct file_search search; /* Owns its path, and its root if the module may have split units. */

    pthread_mutex_t lock; /* Guards all that follows. */
    struct elf_file *image, *debug_file, *shared_file;
    bool is_loaded;
    const char *loss;
    struct symbol_table table;
    struct debug_info *debug_info;
    struct readable_names names;
};

struct symbol_cache {
    pthread_mutex_t lock; /* Never held while a file is read. */
    struct index identities;
    ARRAY(struct symbol_file *) latest; /* By identities. */
    ARRAY(struct symbol_file *) all;    /* Also those that have been overwritten and opened again. */
    ARRAY(char *) debug_dirs;
    _Atomic uint64_t memory_left;
};

struct symbol_cache *symbol_cache_create(const char *const *debug_dirs, size_t debug_dir_count)
{
    elf_version(EV_CURRENT);
    struct symbol_cache *cache = xcalloc(1, sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
    cache->memory_left = UINT64_MAX;
    for (size_t i = 0; i < debug_dir_count; i++)
        ARRAY_PUSH(&cache->debug_dirs, xstrdup(debug_dirs[i]));
    return cache;
}

void symbol_cache_limit_memory(struct symbol_cache *cache, uint64_t bytes)
{
    cache->memory_left = bytes;
}

static void symbol_file_destroy(struct symbol_file *file)
{
    debug_info_destroy(file->debug_info);
    symbol_table_deinit(&file->table);
    readable_names_deinit(&file->names);
    elf_file_destroy(file->image);
    elf_file_destroy(file->debug_file);
    elf_file_destroy(file->shared_file);
    if (file->search.root_fd >= 0)
        close(file->search.root_fd);
    free((char *)file->search.path);
    pthread_mutex_destroy(&file->lock);
    free(file);
}

void symbol_cache_destroy(struct symbol_cache *cache)
{
    if (!cache)
        return;
    index_deinit(&cache->identities);
    free(cache->latest.items);
    for (size_t i = 0; i < cache->all.count; i++)
        symbol_file_destroy(cache->all.items[i]);
    for (size_t i = 0; i < cache->debug_dirs.count; i++)
        free(cache->debug_dirs.items[i]);
    free(cache->all.items);
    free(cache->debug_dirs.items);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* A stripped copy has the build id of the original, so the size counts too. Without an id, the inode stands in, and
 * without a file, the path. */
static uint64_t identify(const struct elf_file *image, const struct build_id *id, const char *path)
{
    uint64_t key = hash_combine(id->size, image ? (uint64_t)image->status.st_size : 0);
    for (size_t i = 0; i < id->size; i++)
        key = hash_combine(key, id->bytes[i]);
    if (id->size)
        return key;
    if (!image)
        return hash_combine(key, key_of_text(path));
    key = hash_combine(hash_combine(key, image->status.st_dev), image->status.st_ino);
    return hash_combine(key, image->verified_ns);
}

static struct symbol_file *cache_find(struct symbol_cache *cache, uint64_t identity)
{
    uint32_t number;
    pthread_mutex_lock(&cache->lock);
    struct symbol_file *file = index_find(&cache->identities, identity, &number) ? cache->latest.items[number] : NULL;
    pthread_mutex_unlock(&cache->lock);
    return file;
}

static void cache_add(struct symbol_cache *cache, uint64_t identity, struct symbol_file *file)
{
    uint32_t number;
    pthread_mutex_lock(&cache->lock);
    if (index_add(&cache->identities, identity, &number))
        ARRAY_PUSH(&cache->latest, NULL);
    cache->latest.items[number] = file;
    ARRAY_PUSH(&cache->all, file);
    pthread_mutex_unlock(&cache->lock);
}

static struct elf_file *dwarf_holder(const struct symbol_file *file)
{
    if (elf_file_has_dwarf(file->debug_file))
        return file->debug_file;
    return elf_file_has_dwarf(file->image) ? file->image : NULL;
}

static bool has_sections(const struct elf_file *file)
{
    return elf_nextscn(file->elf, NULL);
}

static struct elf_file *open_image(const struct file_search *search, int fd, const struct build_id *expected)
{
    if (fd < 0)
        return debug_files_find_image(search, expected);
    struct elf_file *image = elf_file_create(fd);
    if (image && expected->size && !build_id_equal(expected, &image->build_id)) {
        elf_file_destroy(image);
        image = NULL;
    }
    /* A deleted file may have been copied from memory, which lacks most names. The same build may be back in place. */
    struct elf_file *whole =
        expected->size && !(image && has_sections(image)) ? debug_files_find_image(search, expected) : NULL;
    if (!whole)
        return image;
    elf_file_destroy(image);
    return whole;
}

/* Only reading a unit tells which .dwo file it needs, so the root is kept. Split units need a table of addresses. */
static struct file_search keep_search(const struct file_search *search, const struct elf_file *holder)
{
    struct file_search kept = *search;
    bool may_be_split = holder && (elf_file_section(holder, ".debug_addr") || elf_file_section(holder, ".zdebug_addr"));
    kept.path = xstrdup(search->path);
    if (search->root_fd >= 0)
        kept.root_fd = may_be_split ? fcntl(search->root_fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (search->root_fd != OUR_ROOT && kept.root_fd < 0)
        kept.root_fd = NO_ROOT;
    return kept;
}

/* The files are found now, because the target's file system may be gone by the first lookup. */
struct symbol_file *symbol_file_open(struct symbol_cache *cache, const struct symbol_source *source)
{
    const struct file_search search = {source->root_fd, source->path, cache->debug_dirs.items, cache->debug_dirs.count};
    const struct build_id expected = build_id_make(source->build_id, (ssize_t)source->build_id_size);
    struct elf_file *image = open_image(&search, source->fd, &expected);
    const struct build_id id = image ? image->build_id : expected;
    const uint64_t identity = identify(image, &id, source->path);
    struct symbol_file *file = cache_find(cache, identity);
    if (file && !elf_file_changed(file->image) && !file->has_lost_file) {
        elf_file_destroy(image);
        return file;
    }
    file = xcalloc(1, sizeof *file);
    pthread_mutex_init(&file->lock, NULL);
    file->build_id = id;
    file->cache = cache;
    file->image = image;
    if (!elf_file_has_dwarf(image))
        file->debug_file = debug_files_find_separate(&search, &id, image);
    if (dwarf_holder(file))
        file->shared_file = debug_files_find_shared(&search, dwarf_holder(file));
    file->search = keep_search(&search, dwarf_holder(file));
    cache_add(cache, identity, file);
    return file;
}

static void load_debug_info(struct symbol_file *file)
{
    struct elf_file *download = dwarf_holder(file) ? NULL : debug_files_download(&file->build_id);
    if (download) {
        elf_file_destroy(file->debug_file);
        file->debug_file = download;
    }
    struct elf_file *holder = dwarf_holder(file);
    if (!holder)
        return;
    struct build_id shared_id;
    bool needs_shared_file = debug_files_read_shared_link(holder, &shared_id) != NULL;
    if (needs_shared_file && !file->shared_file)
        file->shared_file = debug_files_download(&shared_id);
    if (needs_shared_file && !file->shared_file)
        file->loss = "the file that dwz moved its debug information to is missing, or is of another build";
    else
        file->debug_info = debug_info_create(
            &(struct debug_source){holder, file->shared_file, &file->search, &file->cache->memory_left, &file->names});
}

static const char *describe_missing_file(const struct symbol_file *file)
{
    /* The vDSO has no file, and its name has no slash. */
    if (file->debug_file || (file->search.path[0] && !strchr(file->search.path, '/')))
        return NULL;
    if (!file->image)
        return "its file is missing, or is of another build; --debug-dir names a folder with the right one";
    return has_sections(file->image) ? NULL : "its file is gone or has no sections, so only its exports are known";
}

static void forget_if_changed(struct symbol_file *file, struct elf_file **part)
{
    if (!elf_file_changed(*part))
        return;
    file->loss = "its file was overwritten";
    file->has_lost_file = true;
    *part = NULL;
}

/* The symbol table is a copy, so function names survive whatever happens to the files afterwards. */
static void load(struct symbol_file *file)
{
    file->is_loaded = true;
    load_debug_info(file);
    struct elf_file *image = file->image, *debug_file = file->debug_file;
    symbol_table_read(&file->table, image, debug_file);
    forget_if_changed(file, &image);
    forget_if_changed(file, &debug_file);
    if (image != file->image || debug_file != file->debug_file)
        symbol_table_read(&file->table, image, debug_file);
    symbol_table_index(&file->table);
    if (!file->loss)
        file->loss = describe_missing_file(file);
}

size_t symbol_file_lookup(struct symbol_file *file, uint64_t address, struct symbol_frame *frames, size_t max_frames)
{
    if (!max_frames)
        return 0;
    pthread_mutex_lock(&file->lock);
    if (!file->is_loaded)
        load(file);
    const char *symbol = symbol_table_find(&file->table, address);
    size_t count = file->debug_info ? debug_info_lookup(file->debug_info, address, symbol, frames, max_frames) : 0;
    if (!count && symbol)
        frames[count++] = (struct symbol_frame){.function = readable_names_function(&file->names, symbol)};
    pthread_mutex_unlock(&file->lock);
    return count;
}

const char *symbol_file_loss(struct symbol_file *file)
{
    pthread_mutex_lock(&file->lock);
    const char *loss = file->loss || !file->debug_info ? file->loss : debug_info_loss(file->debug_info);
    pthread_mutex_unlock(&file->lock);
    return loss;
}
