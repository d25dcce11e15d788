/* Reads the free lists of glibc's allocator from outside the process, without its locks. */
#include "attach/process/libc.h"
#include "track/drain/memory_gauge.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    FAST_BINS = 10,
    BINS = 127,
    CHUNK_ALIGNMENT = 16,
    CHUNK_FLAGS = 7,
    SMALLEST_CHUNK = 32,
    FIRST_MINOR_WITH_MASKED_LINKS = 32,
    LAST_KNOWN_MINOR = 42,
    /* A smaller chunk shares its pages with blocks in use, so it is resident. */
    LARGE_CHUNK = 4 * PAGE_BYTES,
    CHUNKS_BETWEEN_CHECKS = 256,
    /* These also end a walk through a corrupt heap. A million chunks take about a second. */
    MOST_CHUNKS = 1 << 20,
    MOST_ARENAS = 1 << 14,
    LARGEST_DATA = 1 << 20,
};

struct glibc_chunk {
    uint64_t previous_size, size, forward, backward;
};

struct glibc_arena {
    uint32_t lock, flags, has_fast_chunks;
    uint64_t fast_bins[FAST_BINS];
    uint64_t top, last_remainder;
    struct {
        uint64_t first, last;
    } bins[BINS];
    uint32_t bin_map[4];
    uint64_t next;
};

struct free_lists {
    const struct process *process;
    bool is_examined, is_in_use; /* They are not in use where another allocator has taken glibc's place. */
    unsigned glibc_minor;
    uint64_t data_start, data_end; /* Of libc, which holds the main arena. */
    uint64_t main_arena;
};

struct free_list_walk {
    const struct free_lists *lists;
    bool (*is_quiet)(void *context);
    void *context;
    int pagemap;
    uint64_t chunks, bytes;
};

/* A bin is a ring. Its head poses as a chunk whose links are `first` and `last`. */
static uint64_t bin_head(uint64_t arena, size_t bin)
{
    return arena + offsetof(struct glibc_arena, bins[bin]) - offsetof(struct glibc_chunk, forward);
}

static void examine(struct free_lists *lists)
{
    struct program program;
    struct error ignored;
    lists->is_examined = true;
    lists->is_in_use = program_init(&program, lists->process, &ignored) && program.libc;
    for (size_t i = 0; i < program.modules.count; i++)
        lists->is_in_use &=
            program.modules.items[i].role != ROLE_ALLOCATOR && program.modules.items[i].role != ROLE_HOLDS_ALLOCATOR;
    for (size_t i = 0; lists->is_in_use && i < program.maps.mappings.count; i++) {
        const struct mapping *mapping = &program.maps.mappings.items[i];
        if (mapping->inode && mapping->protection & PROT_WRITE &&
            program_find(&program, mapping->start) == program.libc) {
            lists->data_start = mapping->start;
            lists->data_end = mapping->end;
        }
    }
    lists->glibc_minor = lists->is_in_use ? program_glibc_minor(&program) : 0;
    lists->is_in_use &= lists->glibc_minor <= LAST_KNOWN_MINOR && lists->data_end - lists->data_start < LARGEST_DATA;
    program_deinit(&program);
}

/* No symbol names it. Its last bin is never used: that is the last pair of words which point just before themselves. */
static uint64_t find_main_arena(const struct free_lists *lists)
{
    size_t size = lists->data_end - lists->data_start;
    char *data = xcalloc(size, 1);
    uint64_t found = 0;
    bool is_read = process_read(lists->process, lists->data_start, data, size);
    for (size_t at = 0; is_read && at + sizeof(struct glibc_arena) <= size; at += sizeof(uint64_t)) {
        const struct glibc_arena *arena = (const void *)(data + at);
        uint64_t head = bin_head(lists->data_start + at, BINS - 1);
        if (arena->bins[BINS - 1].first == head && arena->bins[BINS - 1].last == head)
            found = lists->data_start + at;
    }
    free(data);
    return found;
}

static bool count_chunk(struct free_list_walk *walk, uint64_t address, struct glibc_chunk *chunk)
{
    if (address % CHUNK_ALIGNMENT || ++walk->chunks > MOST_CHUNKS ||
        (walk->chunks % CHUNKS_BETWEEN_CHECKS == 0 && !walk->is_quiet(walk->context)) ||
        !process_read(walk->lists->process, address, chunk, sizeof *chunk))
        return false;
    chunk->size &= ~(uint64_t)CHUNK_FLAGS;
    if (chunk->size < LARGE_CHUNK) {
        walk->bytes += chunk->size;
        return true;
    }
    /* Its last byte must exist, which keeps a wild size from costing a long read. */
    char last;
    uint64_t start = page_start(address) + PAGE_BYTES, end = page_start(address + chunk->size);
    if (end < start || !process_read(walk->lists->process, address + chunk->size - 1, &last, 1))
        return false;
    walk->bytes += chunk->size - (end - start) + pagemap_count_anonymous(walk->pagemap, start, end - start);
    return true;
}

static bool count_arena(struct free_list_walk *walk, uint64_t address, const struct glibc_arena *arena)
{
    struct glibc_chunk chunk;
    for (size_t bin = 0; bin < FAST_BINS; bin++) {
        for (uint64_t at = arena->fast_bins[bin]; at;) {
            if (!count_chunk(walk, at, &chunk) || chunk.size != SMALLEST_CHUNK + bin * CHUNK_ALIGNMENT)
                return false;
            bool is_masked = walk->lists->glibc_minor >= FIRST_MINOR_WITH_MASKED_LINKS;
            at = chunk.forward ^ (is_masked ? (at + offsetof(struct glibc_chunk, forward)) >> 12 : 0);
        }
    }
    for (size_t bin = 0; bin < BINS; bin++) {
        uint64_t previous = bin_head(address, bin);
        for (uint64_t at = arena->bins[bin].first; at != bin_head(address, bin); previous = at, at = chunk.forward)
            if (!count_chunk(walk, at, &chunk) || chunk.backward != previous)
                return false;
    }
    /* An arena that has no memory yet takes its first bin for the top chunk. */
    return arena->top == bin_head(address, 0) || count_chunk(walk, arena->top, &chunk);
}

static bool count_arenas(struct free_list_walk *walk)
{
    const struct process *process = walk->lists->process;
    uint64_t address = walk->lists->main_arena;
    for (size_t count = 0; count < MOST_ARENAS; count++) {
        struct glibc_arena before, after;
        if (!process_read(process, address, &before, sizeof before) || before.lock ||
            !count_arena(walk, address, &before) || !process_read(process, address, &after, sizeof after) ||
            after.lock || after.top != before.top || memcmp(before.bins, after.bins, sizeof before.bins) != 0)
            return false;
        address = before.next;
        if (address == walk->lists->main_arena)
            return true;
    }
    return false;
}

struct free_lists *free_lists_create(const struct process *process)
{
    struct free_lists *lists = xcalloc(1, sizeof *lists);
    lists->process = process;
    return lists;
}

void free_lists_destroy(struct free_lists *lists)
{
    free(lists);
}

bool free_lists_measure(struct free_lists *lists, bool (*is_quiet)(void *context), void *context, uint64_t *bytes)
{
    if (!is_quiet(context))
        return false;
    if (!lists->is_examined)
        examine(lists);
    if (!lists->is_in_use)
        return false;
    if (!lists->main_arena)
        lists->main_arena = find_main_arena(lists);
    struct free_list_walk walk = {lists, is_quiet, context, process_open_entry(lists->process, "pagemap", O_RDONLY),
                                  0,     0};
    /* The main arena is set up by the first allocation. */
    bool is_measured = walk.pagemap >= 0 && (!lists->main_arena || count_arenas(&walk)) && is_quiet(context);
    close(walk.pagemap);
    *bytes = walk.bytes;
    return is_measured;
}
