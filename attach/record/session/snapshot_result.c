#include "attach/record/session/snapshot_result.h"

#include <stdio.h>
#include <stdlib.h>

void snapshot_names_init(struct snapshot_names *names)
{
    *names = (struct snapshot_names){0};
    catalog_init(&names->catalog);
}

void snapshot_names_deinit(struct snapshot_names *names)
{
    catalog_deinit(&names->catalog);
    free(names->addresses.items);
    free(names->nodes.items);
    free(names->path.items);
    index_deinit(&names->modules);
}

/* Returns the string of its path. */
static uint32_t add_module(struct snapshot_names *names, const struct module *module)
{
    struct catalog *catalog = &names->catalog;
    uint32_t path = catalog_add_string(catalog, module->path), number;
    if (path && module->build_id_size && index_add(&names->modules, (uintptr_t)module, &number)) {
        char digits[2 * MODULE_MAX_BUILD_ID + 1];
        for (size_t i = 0; i < module->build_id_size; i++)
            snprintf(digits + 2 * i, 3, "%02x", module->build_id[i]);
        ARRAY_PUSH(&catalog->modules, (struct catalog_module){path, catalog_add_string(catalog, digits)});
    }
    return path;
}

static uint32_t find_address(struct snapshot_names *names, const struct heap_snapshot *heap, uint32_t number)
{
    uint32_t *known = &names->addresses.items[number];
    struct code_address address = heap->addresses.items[number - 1];
    const struct located_module *located = address.module;
    if (!*known && located)
        *known = catalog_name_address(&names->catalog, address.ip, add_module(names, &located->module),
                                      located->module.layout.bias, located->symbols);
    else if (!*known)
        *known = catalog_name_address(&names->catalog, address.ip, 0, 0, NULL);
    return *known;
}

static uint32_t find_node(struct snapshot_names *names, const struct heap_snapshot *heap, uint32_t number)
{
    uint32_t *known = names->nodes.items;
    for (uint32_t at = number; at && !known[at]; at = heap->nodes.items[at - 1].parent)
        ARRAY_PUSH(&names->path, at);
    while (names->path.count) {
        uint32_t at = names->path.items[--names->path.count];
        struct written_node node = heap->nodes.items[at - 1];
        known[at] = catalog_add_node(&names->catalog, find_address(names, heap, node.address), known[node.parent]);
    }
    return known[number];
}

static struct figures figures_of_sums(const struct block_sums *sums, uint64_t sample_interval)
{
    int64_t live = (int64_t)(sums->bytes - sums->freed);
    struct figures figures = {.of = {
                                  [METRIC_ALLOCATIONS] = (int64_t)sums->allocations,
                                  [METRIC_BYTES] = (int64_t)sums->bytes,
                                  [METRIC_LEAKED_ALLOCATIONS] = (int64_t)(sums->allocations - sums->frees),
                                  [METRIC_LEAKED] = live,
                                  [METRIC_GROWTH] = live,
                                  [METRIC_LIVE] = live,
                                  [METRIC_MISSED_FREES] = (int64_t)sums->missed,
                              }};
    figures.trend = TREND_UNKNOWN;
    struct sample_variance of_live = sums->allocated_variance;
    sample_variance_add(&of_live, sums->freed_variance, -1);
    figures_set_variances(
        &figures, sample_interval,
        (struct figure_variances){
            .allocated = sums->allocated_variance, .leaked = of_live, .live = of_live, .growth = of_live});
    return figures;
}

static void add_stacks(struct result *result, const struct heap_snapshot *heap, struct snapshot_names *names,
                       bool live_stacks_only)
{
    while (names->addresses.count <= heap->addresses.count)
        ARRAY_PUSH(&names->addresses, 0);
    while (names->nodes.count <= heap->nodes.count)
        ARRAY_PUSH(&names->nodes, 0);
    for (size_t i = 0; i < heap->stacks.count; i++) {
        const struct stack_totals *totals = &heap->stacks.items[i];
        struct figures figures = figures_of_sums(&totals->sums, result->sample_interval);
        figures_add(&result->totals, &figures);
        uint32_t stack, number;
        if ((live_stacks_only && totals->sums.allocations == totals->sums.frees && !totals->sums.missed) ||
            !catalog_add_stack(&names->catalog, find_node(names, heap, totals->node), &stack))
            continue;
        if (index_add(&result->stack_index, stack, &number))
            ARRAY_PUSH(&result->stacks, (struct stack_entry){.stack = stack});
        figures_add(&result->stacks.items[number].figures, &figures);
    }
    struct figures peak = {.of[METRIC_PEAK] = (int64_t)heap->peak.bytes};
    figures_set_variances(&peak, result->sample_interval, (struct figure_variances){.peak = heap->peak.variance});
    figures_add(&result->totals, &peak);
}

static void warn_of_lost_names(struct trace_facts *facts, struct catalog *catalog, const struct heap_snapshot *heap)
{
    struct index seen = {0};
    uint32_t number;
    for (size_t i = 0; i < heap->addresses.count; i++) {
        const struct located_module *located = heap->addresses.items[i].module;
        if (!located || !located->module.path[0] || !index_add(&seen, (uintptr_t)located->symbols, &number))
            continue;
        const char *loss = symbol_file_loss(located->symbols);
        char *text = loss ? xasprintf(SYMBOL_LOSS_FORMAT, located->module.path, loss) : NULL;
        if (text)
            trace_facts_add_warning(facts, catalog, WARNING_NAMES, text);
        free(text);
    }
    index_deinit(&seen);
}

void snapshot_result_init(struct result *result, const struct recording_snapshot *snapshot,
                          struct snapshot_names *names, bool live_stacks_only)
{
    result_init(result, &names->catalog);
    result->sample_interval = snapshot->facts.sample_interval;
    result->memory = snapshot->memory;
    add_stacks(result, &snapshot->heap, names, live_stacks_only);
    result->recorded_growth = result->totals.of[METRIC_GROWTH];

    struct recording recording = {
        .path = "",
        .facts = snapshot->facts,
        .window = {.has_opened = true, .end_ms = snapshot->facts.duration_ms},
        .has_allocations = result->totals.of[METRIC_ALLOCATIONS] > 0,
    };
    for (enum warning_topic topic = 0; topic < WARNING_TOPIC_COUNT; topic++)
        if (snapshot->warnings[topic])
            trace_facts_add_warning(&recording.facts, &names->catalog, topic, snapshot->warnings[topic]);
    warn_of_lost_names(&recording.facts, &names->catalog, &snapshot->heap);
    ARRAY_PUSH(&result->recordings, recording);
}
