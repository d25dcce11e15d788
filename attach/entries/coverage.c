#include "attach/entries/coverage.h"

#include "attach/base/clock.h"
#include "attach/entries/patches.h"

#include <stdlib.h>

#define LONGEST_WAIT_FOR_PADS (2 * SECOND)

enum { LONGEST_FORWARDING = 4 };

static void remember_modules(struct coverage *coverage, const struct program *program)
{
    coverage->first_loaded = program_first_loaded(program);
    coverage->modules_hash = program_hash_loaded(program, false);
}

void coverage_init(struct coverage *coverage, const struct process *process, const struct inventory_request *request)
{
    *coverage = (struct coverage){.process = process};
    struct program program;
    struct error ignored;
    bool is_open = program_init(&program, process, &ignored);
    remember_modules(coverage, &program);
    if (is_open && program.libc) {
        coverage->patch_list = patches_find_list(&program);
        inventory_init(&coverage->inventory, &program, request);
        plan_entries(&coverage->entries, &program, &coverage->inventory);
    }
    program_deinit(&program);
}

void coverage_deinit(struct coverage *coverage)
{
    inventory_deinit(&coverage->inventory);
    free(coverage->entries.items);
}

bool coverage_is_outdated(const struct coverage *coverage)
{
    return process_state(coverage->process) == PROCESS_RUNNING &&
           (!coverage->first_loaded ||
            process_hash_loaded(coverage->process, coverage->first_loaded) != coverage->modules_hash);
}

void coverage_note_late_modules(struct coverage *coverage, const struct inventory_request *request, char **note)
{
    struct program program;
    struct error ignored;
    bool is_open = program_init(&program, coverage->process, &ignored);
    remember_modules(coverage, &program);
    /* After an exec, these are the modules of another program. */
    if (is_open && program.libc && process_state(coverage->process) == PROCESS_RUNNING)
        inventory_note_late_modules(&coverage->inventory, &program, request, note);
    program_deinit(&program);
}

typedef bool entry_test(const void *context, uint64_t definition);

/* The function itself or one that it passes its calls on to, whichever passes the test first. Otherwise NULL. */
static const struct entry_function *follow_forwarding(const struct entry_function *function, entry_test *passes,
                                                      const void *context)
{
    for (int i = 0; function && i < LONGEST_FORWARDING; i++, function = function->forwards_to)
        if (passes(context, function->address))
            return function;
    return NULL;
}

static bool is_planned(const void *context, uint64_t definition)
{
    const struct coverage *coverage = context;
    for (size_t i = 0; i < coverage->entries.count; i++)
        if (coverage->entries.items[i].patch.definition == definition)
            return true;
    return false;
}

const struct entry_function *coverage_find_planned_entry(const struct coverage *coverage,
                                                         const struct entry_function *function)
{
    return follow_forwarding(function, is_planned, coverage);
}

static bool refuse_unpatchable(const struct entry_function *function, struct error *error)
{
    error_set(error,
              "%s cannot be patched safely: no instruction at its start can be replaced by a jump, "
              "or it takes too much on the stack",
              function->name);
    return error_set_remedy(
        error, "name a function that calls it or that it calls, or report the pool's blocks through heapattach.h");
}

bool coverage_check_names(const struct coverage *coverage, struct error *error)
{
    const struct inventory *inventory = &coverage->inventory;
    if (inventory->missing) {
        error_set(error, "it has no function named '%s'", inventory->missing);
        return error_set_remedy(error, "check the name with nm -C; a stripped module needs its debug file, and a "
                                       "function that was always inlined cannot be hooked");
    }
    if (inventory->misnamed)
        return error_set(error, "%s", inventory->misnamed);
    for (size_t i = 0; i < inventory->functions.count; i++) {
        const struct entry_function *function = &inventory->functions.items[i];
        if (function->argument && !is_planned(coverage, function->address))
            return refuse_unpatchable(function, error);
    }
    return true;
}

void coverage_write_plan(const struct coverage *coverage, struct entry_plan *plan)
{
    plan->libc_allocator_start = coverage->inventory.libc_allocator_start;
    plan->libc_allocator_end = coverage->inventory.libc_allocator_end;
    plan->count = (uint32_t)coverage->entries.count;
    for (size_t i = 0; i < coverage->entries.count; i++)
        plan->entries[i] = coverage->entries.items[i];
}

struct starting_program {
    const struct process *process;
    const struct channel *channel;
};

/* A program that has given up waiting is running. */
static bool write_if_waiting(const void *context, uint64_t address, const uint8_t *bytes, size_t size)
{
    const struct starting_program *program = context;
    return program->channel->state == CHANNEL_ON && process_write(program->process, address, bytes, size);
}

void coverage_patch_starting_program(const struct coverage *coverage, struct channel *channel)
{
    _Atomic uint32_t *step = &channel->entry_plan.step;
    for (uint64_t deadline = clock_now() + LONGEST_WAIT_FOR_PADS;
         coverage->entries.count && *step == ENTRIES_PLANNED;) {
        if (clock_now() > deadline || process_state(coverage->process) != PROCESS_RUNNING)
            break;
        channel->heartbeat++;
        futex_wait(step, ENTRIES_PLANNED, 10 * MILLISECOND);
    }
    struct starting_program program = {coverage->process, channel};
    if (!atomic_compare_exchange_strong(step, &(uint32_t){ENTRIES_PLANNED}, ENTRIES_WRITTEN))
        patches_apply(
            &(struct patch_writer){coverage->process, coverage->patch_list, true, write_if_waiting, &program});
}

void coverage_release_starting_program(struct channel *channel)
{
    channel->entry_plan.step = ENTRIES_WRITTEN;
    futex_wake(&channel->entry_plan.step, 1);
}

struct patched_process {
    const struct process *process;
    struct entry_patches *patches;
};

static bool is_hooked(const void *context, uint64_t definition)
{
    const struct patched_process *patched = context;
    for (uint32_t i = 0; i < patched->patches->count; i++)
        if (patched->patches->items[i].definition == definition)
            return patch_is_in_place(patched->process, &patched->patches->items[i]);
    return false;
}

static void note_gap(struct inventory *inventory, const struct entry_function *function)
{
    const struct found_allocator *allocator = &inventory->allocators.items[function->allocator];
    if (function->has_slots)
        inventory_add_note(inventory,
                           xasprintf("%s in %s could not be hooked at its entry, so calls that pass no slot are not "
                                     "seen, such as those through a pointer from before the attach",
                                     function->name, allocator->path));
    else
        inventory_keep_first(&inventory->unseen,
                             xasprintf("%s in %s could not be hooked at its entry, and calls to it cannot be seen",
                                       function->name, allocator->path));
}

bool coverage_note_gaps(struct coverage *coverage, bool is_from_start, struct error *error)
{
    struct inventory *inventory = &coverage->inventory;
    const struct patched_process patched = {coverage->process, patches_read(coverage->process, coverage->patch_list)};
    const struct entry_function *named = NULL;
    /* Of a process that has gone, nothing can be read. */
    ARRAY(const struct entry_function *) unhooked = {0};
    for (size_t i = 0; i < inventory->functions.count; i++)
        if (!follow_forwarding(&inventory->functions.items[i], is_hooked, &patched))
            ARRAY_PUSH(&unhooked, &inventory->functions.items[i]);
    for (size_t i = 0; i < unhooked.count && process_state(coverage->process) == PROCESS_RUNNING; i++) {
        /* A program that is recorded from its start has stored no pointer before. */
        if (!is_from_start || !unhooked.items[i]->has_slots || shape_is_mapping(unhooked.items[i]->function->shape))
            note_gap(inventory, unhooked.items[i]);
        named = unhooked.items[i]->argument ? unhooked.items[i] : named;
    }
    if (inventory->misnamed)
        inventory_keep_first(&inventory->unseen, xstrdup(inventory->misnamed));
    free(unhooked.items);
    free(patched.patches);
    return !named || refuse_unpatchable(named, error);
}
