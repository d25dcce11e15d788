#include "attach/analysis/pools.h"

#include "attach/analysis/known_pools.h"
#include "attach/analysis/naming.h"
#include "attach/base/units.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    MOST_NOTES = 3,
    /* A pool is worth a note when it holds this much, and this share of what all stacks do. */
    NOTABLE_BYTES = 16 << 10,
    NOTABLE_SHARE = 20,
    /* Stacks below this share are passed over, which bounds the work however many there are. */
    LEAST_STACK_SHARE = 16384,
    /* A known pool's slabs can be small. One that is only guessed from a name must take about a page at a time. */
    LEAST_KNOWN_SLAB = 100,
    LEAST_GUESSED_SLAB = 4000,
    /* How many frames are searched beyond the allocator's wrappers. */
    KNOWN_DEPTH = 5,
    GUESSED_DEPTH = 2,
};

static const char *const pool_words[] = {"pool", "pools", "mempool", "mpool", "slab", "slabs", "arena", "arenas", NULL};
static const char *const handing_words[] = {"alloc", "allocate", "malloc", "calloc", "zalloc", "get", NULL};
static const char *const refilling_words[] = {"grow", "refill", "replenish", "expand", "extend", "more", NULL};
/* These two make a refill only together, since pool_new() makes a pool and pool_add() may add anything. */
static const char *const adding_words[] = {"new", "add", NULL};
static const char *const slab_words[] = {"block", "chunk", "page", "slab", NULL};
/* Pools of other things than memory. */
static const char *const foreign_words[] = {"thread",     "threads",  "worker",     "workers",     "task", "job",
                                            "executor",   "process",  "connection", "connections", "conn", "socket",
                                            "session",    "client",   "channel",    "db",          "sql",  "http",
                                            "descriptor", "constant", "entropy",    NULL};
/* The arenas of malloc itself, whose mappings --mmap can show. */
static const char *const malloc_functions[] = {"arena_get2", "arena_get_retry", "je_*",        "_rjem_*",
                                               "mi_*",       "_mi_*",           "tcmalloc::*", NULL};
static const char *const malloc_modules[] = {"*/libc.so*", "*/libc-2.*.so", "*/lib*malloc*.so*", NULL};

struct found_pool {
    const struct known_pool *known; /* NULL for one that is guessed. */
    const char *function;           /* The outermost of the pool's own on the stack. */
    int64_t bytes;
};

/* A name's words are its runs of letters, split again where case changes: "HTTPPool2_get" has http, pool and get. */
static size_t word_length(const char *word)
{
    const unsigned char *at = (const unsigned char *)word;
    size_t length = isalpha(at[0]) != 0;
    if (isupper(at[0]) && isupper(at[1])) {
        while (isupper(at[length]) && !islower(at[length + 1]))
            length++;
        return length;
    }
    while (length && islower(at[length]))
        length++;
    return length;
}

static bool has_word(const char *name, const char *const *words)
{
    for (size_t length; *name; name += MAX(length, 1)) {
        length = word_length(name);
        for (const char *const *word = words; length && *word; word++)
            if (strlen(*word) == length && strncasecmp(name, *word, length) == 0)
                return true;
    }
    return false;
}

/* The verb must be the function's own: `ArenaAllocTest::run` hands nothing out. */
static const char *without_scope(const char *function)
{
    const char *colon = strrchr(function, ':');
    return colon ? colon + 1 : function;
}

static bool sounds_like_pool(const char *function)
{
    if (!function || !has_word(function, pool_words) || has_word(function, foreign_words))
        return false;
    const char *verb = without_scope(function);
    return has_word(verb, handing_words) || has_word(verb, refilling_words) ||
           (has_word(verb, adding_words) && has_word(verb, slab_words));
}

static const char *function_at(struct naming *naming, const struct stack_view *view, size_t at)
{
    return at < view->count ? naming_plain_function(naming, &naming->catalog->frames.items[view->frames[at]]) : NULL;
}

static bool is_bypassed(struct naming *naming, const struct stack_view *view, size_t end, const struct known_pool *pool)
{
    for (size_t at = 0; at < end; at++)
        if (name_matches(function_at(naming, view, at), pool->bypasses, MOST_POOL_PATTERNS))
            return true;
    return false;
}

/* Returns whether a known pool is on the stack. It is found only if the block is one of its slabs. */
static bool find_known(struct naming *naming, const struct stack_view *view, struct found_pool *found)
{
    for (size_t at = 0; at < view->own + KNOWN_DEPTH; at++) {
        const char *function = function_at(naming, view, at);
        for (const struct known_pool *pool = known_pools; pool < known_pools + known_pool_count; pool++) {
            if (!name_matches(function, pool->functions, MOST_POOL_PATTERNS))
                continue;
            if (is_bypassed(naming, view, at, pool))
                return true;
            while (name_matches(function_at(naming, view, at + 1), pool->functions, MOST_POOL_PATTERNS))
                at++;
            *found = (struct found_pool){.known = pool, .function = function_at(naming, view, at)};
            return true;
        }
    }
    return false;
}

static void guess(struct naming *naming, const struct stack_view *view, struct found_pool *found)
{
    for (size_t at = view->own; at < view->own + GUESSED_DEPTH; at++) {
        const char *function = function_at(naming, view, at);
        if (!sounds_like_pool(function))
            continue;
        const char *module = catalog_string(naming->catalog, naming->catalog->frames.items[view->frames[at]].module);
        if (name_matches(function, malloc_functions, SIZE_MAX) || name_matches(module, malloc_modules, SIZE_MAX))
            return;
        while (sounds_like_pool(function_at(naming, view, at + 1)))
            at++;
        found->function = function_at(naming, view, at);
        return;
    }
}

static int64_t bytes_held(const struct stack_entry *entry)
{
    return MAX(entry->figures.of[METRIC_LEAKED], entry->figures.of[METRIC_GROWTH]);
}

/* `function` is NULL when the stack is no pool's. */
static struct found_pool find_pool(struct naming *naming, const struct stack_entry *entry)
{
    struct found_pool found = {0};
    int64_t block_size = entry->figures.of[METRIC_BYTES] / MAX(entry->figures.of[METRIC_ALLOCATIONS], 1);
    if (block_size < LEAST_KNOWN_SLAB)
        return found;
    struct stack_view view = naming_view(naming, entry->stack);
    if (!find_known(naming, &view, &found) && block_size >= LEAST_GUESSED_SLAB)
        guess(naming, &view, &found);
    return found;
}

static char *describe(const struct found_pool *pool)
{
    static const char refilled[] =
        "the callers shown only happened to refill it, and may not be the ones that keep its "
        "pieces";
    struct units_text size = units_size((uint64_t)pool->bytes);
    if (pool->known)
        return xasprintf("%s is held by %s (%.200s): %s; %s", size.text, pool->known->name, pool->function,
                         pool->known->is_filled_once ? "the callers shown only created it" : refilled,
                         pool->known->advice);
    /* A C++ or Rust function's symbol is not the name that is shown. */
    bool can_be_hooked = without_scope(pool->function) == pool->function && has_word(pool->function, handing_words);
    return xasprintf("%s is held by what looks like a pool (%.200s): if so, %s; record again with `--hook-alloc "
                     "%.200s:N --hook-free FUNCTION:N`, naming the functions that hand out and take back a piece and "
                     "their arguments for its size and address; if it is freed only as a whole, look for one that "
                     "lives too long",
                     size.text, pool->function, refilled, can_be_hooked ? pool->function : "FUNCTION");
}

static int compare_pools(const void *left, const void *right)
{
    const struct found_pool *a = left, *b = right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : strcmp(a->function, b->function);
}

void pools_describe(const struct result *result, pool_notes *notes)
{
    int64_t total = 0;
    for (size_t i = 0; i < result->stacks.count; i++)
        total += bytes_held(&result->stacks.items[i]);

    struct naming naming = {.catalog = result->catalog, .fold = true};
    struct index index = {0};
    ARRAY(struct found_pool) pools = {0};
    for (size_t i = 0; i < result->stacks.count; i++) {
        const struct stack_entry *entry = &result->stacks.items[i];
        if (bytes_held(entry) <= total / LEAST_STACK_SHARE)
            continue;
        struct found_pool pool = find_pool(&naming, entry);
        if (!pool.function)
            continue;
        uint32_t number;
        if (index_add(&index, pool.known ? (uintptr_t)pool.known : key_of_text(pool.function), &number))
            ARRAY_PUSH(&pools, pool);
        if (number < pools.count)
            pools.items[number].bytes += bytes_held(entry);
    }
    if (pools.count)
        qsort(pools.items, pools.count, sizeof *pools.items, compare_pools);
    for (size_t i = 0; i < pools.count && i < MOST_NOTES; i++)
        if (pools.items[i].bytes >= MAX(NOTABLE_BYTES, total / NOTABLE_SHARE))
            ARRAY_PUSH(notes, describe(&pools.items[i]));
    free(pools.items);
    index_deinit(&index);
    naming_deinit(&naming);
}
