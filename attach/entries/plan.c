#include "attach/entries/plan.h"

#include "attach/entries/pad_space.h"
#include "attach/entries/patches.h"

#include <stdlib.h>
#include <sys/param.h>

enum site_kind {
    SITE_LONG,
    /* A uprobe that came and went at the function's start would put back only the first byte. */
    SITE_LONG_AT_START,
    /* The pad has to fake the call's return address, which costs a mispredicted return. */
    SITE_CALL,
    /* The jump takes in bytes of later instructions, so a breakpoint on one of those would send it astray. */
    SITE_SHORT,
};

/*
 * One byte is always written atomically, even from outside, and the bytes after it decide where the jump lands. For a
 * wide store the library has to make the page writable for a moment, which a process may have ruled out.
 */
static const struct way {
    enum site_kind site;
    bool is_whole_jump;
    uint8_t shift;
    bool may_limit_break;
} ways[] = {
    /* The safest first. */
    {.site = SITE_LONG_AT_START},
    {.site = SITE_LONG},
    {.site = SITE_LONG, .is_whole_jump = true},
    {.site = SITE_LONG_AT_START, .is_whole_jump = true},
    {.site = SITE_CALL, .is_whole_jump = true},
    {.site = SITE_LONG_AT_START, .may_limit_break = true},
    {.site = SITE_LONG, .may_limit_break = true},
    {.site = SITE_SHORT},
    {.site = SITE_SHORT, .shift = 1},
    {.site = SITE_SHORT, .shift = 2},
    {.site = SITE_SHORT, .shift = 3},
    {.site = SITE_SHORT, .may_limit_break = true},
};

struct planner {
    const struct program *program;
    const struct inventory *inventory;
    struct cpu_decoder *decoder;
    struct entry_patches *left_in_place;
    struct pad_space space;
    planned_entry_list *entries;
};

static bool is_wide(const struct way *way)
{
    return way->is_whole_jump || way->shift;
}

static bool suits(const struct way *way, const struct cpu_site *site, const struct entry_function *function)
{
    enum site_kind kind = site->is_call                        ? SITE_CALL
                          : site->length < CPU_JUMP_BYTES      ? SITE_SHORT
                          : site->address == function->address ? SITE_LONG_AT_START
                                                               : SITE_LONG;
    bool is_last_resort = kind == SITE_SHORT || way->may_limit_break;
    return kind == way->site && (!is_last_resort || !function->forwards_to) &&
           (!is_wide(way) || site->address % CACHE_LINE + CPU_JUMP_BYTES <= CACHE_LINE) &&
           (kind != SITE_SHORT || (way->shift < site->length && way->shift + (size_t)CPU_JUMP_BYTES <= site->room));
}

static bool add_entry(struct planner *planner, const struct entry_function *function,
                      const struct cpu_prologue *prologue, size_t index, const struct way *way)
{
    const struct cpu_site *site = &prologue->sites[index];
    struct planned_entry entry = {
        .patch = {.definition = function->address,
                  .site = site->address,
                  .function = (uint16_t)(function->function - hooked_functions),
                  .argument = function->argument,
                  .fixed_size = function->fixed_size,
                  .flags = (uint8_t)(function->flags | (is_wide(way) ? ENTRY_NEEDS_WIDE_STORE : 0) |
                                     (prologue->calls_nothing ? ENTRY_KEEPS_REGISTERS : 0))},
    };
    memcpy(entry.patch.original, site->bytes, sizeof entry.patch.original);
    if (!way->is_whole_jump)
        entry.landing = cpu_write_jump_opcode(entry.patch.patched, site, way->shift);
    if (planner->entries->count == MAX_ENTRY_PATCHES || (!way->is_whole_jump && !entry.landing) ||
        !pad_space_place(&planner->space, &entry, prologue, index, way->may_limit_break))
        return false;
    ARRAY_PUSH(planner->entries, entry);
    return true;
}

static struct cpu_function describe(const struct entry_function *found)
{
    const struct hooked_function *function = found->function;
    unsigned block = found->argument ? found->argument : function->block;
    /* Hooks also read what no column names: a mapping's flags, the offset of a link, a pointer to the result. */
    unsigned arguments = shape_is_mapping(function->shape) ? 4 : function->shape == SHAPE_POOL_FREE_LIST ? 3 : 1;
    bool resizes = (function->shape >= SHAPE_REALLOCATE && function->shape <= SHAPE_RESIZE) ||
                   function->shape == SHAPE_REALLOCATE_SIX;
    return (struct cpu_function){found->address, found->size,
                                 MAX(MAX(arguments, block), (unsigned)MAX(function->size, function->count)), resizes,
                                 found->is_unknown};
}

static bool only_releases(const struct entry_function *function)
{
    return function->function->shape == SHAPE_FREE;
}

/* A pool takes a slab from what it calls. In an allocator's own library, the callee's hook would record nothing. */
static const struct entry_function *find_forwarding(const struct planner *planner,
                                                    const struct entry_function *function,
                                                    const struct cpu_prologue *prologue)
{
    for (size_t i = 0;
         i < MOST_CALLEES && !function->is_unknown && !function->has_slots && function->function->call != CALL_POOL;
         i++) {
        const struct entry_function *callee = inventory_find(planner->inventory, prologue->callees[i]);
        if (callee && callee != function && only_releases(callee) == only_releases(function))
            return callee;
    }
    return NULL;
}

static void plan_function(struct planner *planner, struct entry_function *function)
{
    struct cpu_prologue prologue;
    struct cpu_function description = describe(function);
    cpu_prologue_init(&prologue, planner->decoder, planner->program->process, &description, planner->left_in_place);
    function->forwards_to = find_forwarding(planner, function, &prologue);
    /* The process may refuse a wide store, or map something where a pad was to be. So there is a second choice. */
    size_t narrow_count = 0, wide_count = 0;
    for (const struct way *way = ways; way < ways + LENGTH_OF(ways); way++) {
        if (way->may_limit_break && planner->inventory->needs_break)
            continue;
        size_t *count = is_wide(way) ? &wide_count : &narrow_count;
        for (size_t i = 0; i < prologue.site_count && narrow_count + wide_count < 2 && !(is_wide(way) && wide_count);
             i++)
            *count += suits(way, &prologue.sites[i], function) && add_entry(planner, function, &prologue, i, way);
    }
    cpu_prologue_deinit(&prologue);
}

void plan_entries(planned_entry_list *entries, const struct program *program, struct inventory *inventory)
{
    struct planner planner = {program, inventory, cpu_decoder_create(),
                              patches_read(program->process, patches_find_list(program)), .entries = entries};
    pad_space_init(&planner.space, program->process, &program->maps);
    for (size_t i = 0; i < inventory->functions.count; i++)
        plan_function(&planner, &inventory->functions.items[i]);
    pad_space_deinit(&planner.space);
    free(planner.left_in_place);
    cpu_decoder_destroy(planner.decoder);
}
