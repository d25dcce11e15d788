#include "attach/symbols/symbols.h"

#include "attach/symbols/debug_info.h"
#include "attach/symbols/debug_sections.h"
#include "attach/symbols/search.h"
#include "attach/symbols/symbol_table.h"

#include <pthread.h>
#include <stdlib.h>
#include <uthash.h>

/* A stripped copy has the build id of the original, so the size counts too. Without an id, the inode stands in. */
struct identity {
    struct build_id build_id;
    off_t size;
    dev_t device;
    ino_t inode;
    struct timespec modified;
};

struct symbol_file {
    struct identity identity;
    UT_hash_handle hh;
    struct symbol_cache *cache;

    pthread_mutex_t lock; /* Guards all that follows. */
    struct elf_file *image, *debug_file, *shared_file;
    bool is_loaded;
    struct symbol_table table;
    struct debug_info *debug_info;
    struct names names;
};

struct symbol_cache {
    pthread_mutex_t lock; /* Never held while a file is read. */
    struct symbol_file *files;
    ARRAY(struct symbol_file *) all; /* Also those that have been overwritten and opened again. */
    ARRAY(char *) debug_dirs;
    uint64_t memory_left;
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
    pthread_mutex_lock(&cache->lock);
    cache->memory_left = bytes;
    pthread_mutex_unlock(&cache->lock);
}

static bool cache_take_memory(struct symbol_cache *cache, uint64_t bytes)
{
    pthread_mutex_lock(&cache->lock);
    bool fits = bytes <= cache->memory_left;
    if (fits)
        cache->memory_left -= bytes;
    pthread_mutex_unlock(&cache->lock);
    return fits;
}

static void symbol_file_destroy(struct symbol_file *file)
{
    debug_info_destroy(file->debug_info);
    symbol_table_deinit(&file->table);
    names_deinit(&file->names);
    elf_file_destroy(file->image);
    elf_file_destroy(file->debug_file);
    elf_file_destroy(file->shared_file);
    pthread_mutex_destroy(&file->lock);
    free(file);
}

void symbol_cache_destroy(struct symbol_cache *cache)
{
    if (!cache)
        return;
    HASH_CLEAR(hh, cache->files);
    for (size_t i = 0; i < cache->all.count; i++)
        symbol_file_destroy(cache->all.items[i]);
    for (size_t i = 0; i < cache->debug_dirs.count; i++)
        free(cache->debug_dirs.items[i]);
    free(cache->all.items);
    free(cache->debug_dirs.items);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

static struct identity identify(const struct elf_file *image, const struct build_id *expected)
{
    if (!image)
        return (struct identity){.build_id = *expected};
    struct identity identity = {.build_id = image->build_id, .size = image->status.st_size};
    if (!image->build_id.size) {
        identity.device = image->status.st_dev;
        identity.inode = image->status.st_ino;
        identity.modified = image->status.st_mtim;
    }
    return identity;
}

static struct symbol_file *cache_find(struct symbol_cache *cache, const struct identity *identity)
{
    struct symbol_file *file;
    pthread_mutex_lock(&cache->lock);
    HASH_FIND(hh, cache->files, identity, sizeof *identity, file);
    pthread_mutex_unlock(&cache->lock);
    return file;
}

static void cache_add(struct symbol_cache *cache, struct symbol_file *file)
{
    struct symbol_file *replaced;
    pthread_mutex_lock(&cache->lock);
    HASH_REPLACE(hh, cache->files, identity, sizeof file->identity, file, replaced);
    ARRAY_PUSH(&cache->all, file);
    pthread_mutex_unlock(&cache->lock);
}

static struct elf_file *dwarf_holder(const struct symbol_file *file)
{
    if (elf_file_has_dwarf(file->debug_file))
        return file->debug_file;
    return elf_file_has_dwarf(file->image) ? file->image : NULL;
}

/* The files are found now, because the target's file system may be gone by the first lookup. */
struct symbol_file *symbol_file_open(struct symbol_cache *cache, const struct symbol_source *source)
{
    const struct search search = {source->root_fd, source->path, cache->debug_dirs.items, cache->debug_dirs.count};
    const struct build_id expected = build_id_make(source->build_id, (ssize_t)source->build_id_size);
    struct elf_file *image = source->fd >= 0 ? elf_file_create(source->fd) : search_image(&search, &expected);
    if (image && expected.size && !build_id_equal(&expected, &image->build_id)) {
        elf_file_destroy(image);
        image = NULL;
    }
    const struct identity identity = identify(image, &expected);
    struct symbol_file *file = cache_find(cache, &identity);
    if (file && !elf_file_changed(file->image)) {
        elf_file_destroy(image);
        return file;
    }
    file = xcalloc(1, sizeof *file);
    pthread_mutex_init(&file->lock, NULL);
    file->identity = identity;
    file->cache = cache;
    file->image = image;
    if (!elf_file_has_dwarf(image))
        file->debug_file = search_debug_file(&search, &identity.build_id, image);
    if (dwarf_holder(file))
        file->shared_file = search_shared_file(&search, dwarf_holder(file));
    cache_add(cache, file);
    return file;
}

static void load_debug_info(struct symbol_file *file)
{
    struct elf_file *download = dwarf_holder(file) ? NULL : search_debuginfod(&file->identity.build_id);
    if (download) {
        elf_file_destroy(file->debug_file);
        file->debug_file = download;
    }
    struct elf_file *holder = dwarf_holder(file);
    if (!holder)
        return;
    struct build_id shared_id;
    bool needs_shared_file = search_shared_link(holder, &shared_id) != NULL;
    if (needs_shared_file && !file->shared_file)
        file->shared_file = search_debuginfod(&shared_id);
    /* Left without the shared file, libdw would open whatever has its name, of any build. */
    if (needs_shared_file && !file->shared_file)
        return;
    if (cache_take_memory(file->cache,
                          debug_sections_unpacked_size(holder) + debug_sections_unpacked_size(file->shared_file)))
        file->debug_info = debug_info_create(holder, file->shared_file, &file->names);
}

/* Returns whether the file can be read. */
static bool load(struct symbol_file *file)
{
    if (elf_file_changed(file->image) || elf_file_changed(file->debug_file) || elf_file_changed(file->shared_file))
        return false;
    if (!file->is_loaded) {
        file->is_loaded = true;
        load_debug_info(file);
        symbol_table_init(&file->table, file->image, file->debug_file);
    }
    return true;
}

size_t symbol_file_lookup(struct symbol_file *file, uint64_t address, struct symbol_frame *frames, size_t max_frames)
{
    size_t count = 0;
    pthread_mutex_lock(&file->lock);
    if (max_frames && load(file)) {
        const char *symbol = symbol_table_find(&file->table, address);
        if (file->debug_info)
            count = debug_info_lookup(file->debug_info, address, symbol, frames, max_frames);
        if (!count && symbol)
            frames[count++] = (struct symbol_frame){.function = names_function(&file->names, symbol)};
    }
    pthread_mutex_unlock(&file->lock);
    return count;
}
