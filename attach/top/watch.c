#include "attach/top/watch.h"

#include "attach/analysis/rows.h"
#include "attach/base/clock.h"

#include <stdlib.h>
#include <string.h>

/* Rates are means over one to two times this. */
enum { BASELINE_MS = 2500 };

const struct column_info watch_columns[] = {
    [COLUMN_LIVE] = {"LIVE", METRIC_LIVE, false},        [COLUMN_BLOCKS] = {"BLOCKS", METRIC_LEAKED_ALLOCATIONS, false},
    [COLUMN_GROWTH] = {"GROWTH/s", METRIC_GROWTH, true}, [COLUMN_ALLOCATIONS] = {"ALLOCS/s", METRIC_ALLOCATIONS, true},
    [COLUMN_BYTES] = {"BYTES/s", METRIC_BYTES, true},
};

void watch_init(struct watch *watch, struct input *input, struct symbol_cache *symbols)
{
    *watch = (struct watch){.input = input, .naming = {.catalog = &watch->catalog, .fold = true}};
    catalog_init(&watch->catalog);
    watch->analysis = analysis_create(&watch->catalog, &(struct analysis_options){.symbols = symbols});
    result_init(&watch->result, &watch->catalog);
    watch_update(watch);
}

void watch_deinit(struct watch *watch)
{
    free(watch->older.stacks.items);
    free(watch->newer.stacks.items);
    result_deinit(&watch->result);
    analysis_destroy(watch->analysis);
    naming_deinit(&watch->naming);
    catalog_deinit(&watch->catalog);
}

bool watch_read(struct watch *watch, struct error *error)
{
    bool at_end = false;
    for (uint64_t deadline = clock_now() + 50 * MILLISECOND; !at_end && clock_now() < deadline;)
        if (!reader_pull(analysis_reader(watch->analysis), watch->input, &at_end, error))
            return false;
    watch->is_behind = !at_end;
    return true;
}

void watch_finish(struct watch *watch)
{
    struct error ignored; /* A trace that is still empty is cut too. */
    if (watch_facts(watch)->end_reason == END_STILL_RECORDING)
        reader_finish(analysis_reader(watch->analysis), true, &ignored);
}

const struct trace_facts *watch_facts(const struct watch *watch)
{
    return &reader_trace(analysis_reader(watch->analysis))->facts;
}

static void take_baseline(struct baseline *baseline, const struct result *result, uint64_t ms)
{
    baseline->ms = ms;
    while (baseline->stacks.count < result->catalog->stacks.count)
        ARRAY_PUSH(&baseline->stacks, (struct readings){0});
    for (size_t i = 0; i < result->stacks.count; i++) {
        const struct stack_entry *entry = &result->stacks.items[i];
        for (enum column column = 0; column < COLUMN_COUNT; column++)
            baseline->stacks.items[entry->stack].of[column] = entry->figures.of[watch_columns[column].metric];
    }
}

void watch_update(struct watch *watch)
{
    struct error ignored; /* Only a sum of several traces can be too large. */
    result_deinit(&watch->result);
    result_init(&watch->result, &watch->catalog);
    result_add(&watch->result, watch->analysis, "", &ignored);

    uint64_t ms = watch_facts(watch)->duration_ms;
    if (ms - watch->newer.ms >= BASELINE_MS) {
        struct baseline spare = watch->older;
        watch->older = watch->newer;
        watch->newer = spare;
        take_baseline(&watch->newer, &watch->result, ms);
    }
}

static void add_to_line(struct line *line, const struct watch *watch, const struct stack_entry *entry)
{
    const struct baseline *since = &watch->older;
    struct readings then =
        entry->stack < since->stacks.count ? since->stacks.items[entry->stack] : (struct readings){0};
    double seconds = (double)(watch->result.recordings.items[0].facts.duration_ms - since->ms) / 1000;
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        int64_t now = entry->figures.of[watch_columns[column].metric];
        if (!watch_columns[column].is_rate)
            line->values[column] += (double)now;
        else if (seconds > 0)
            line->values[column] += (double)(now - then.of[column]) / seconds;
    }
    if (line->stack_count++ == 0 || entry->figures.of[METRIC_LIVE] > line->largest) {
        line->stack = entry->stack;
        line->largest = entry->figures.of[METRIC_LIVE];
    }
    figures_add(&line->figures, &entry->figures);
}

/* For each of the catalog's strings, whether it holds the text. The caller frees the result. */
static bool *find_strings(const struct catalog *catalog, const char *text)
{
    bool *found = xcalloc(catalog->strings.count, sizeof *found);
    for (uint32_t i = 1; i < catalog->strings.count; i++)
        found[i] = strcasestr(catalog_string(catalog, i), text);
    return found;
}

static bool has_string(struct watch *watch, uint32_t stack, const bool *strings)
{
    struct stack_view view = naming_view(&watch->naming, stack);
    for (size_t i = 0; i < view.count; i++) {
        const struct trace_frame *frame = &watch->catalog.frames.items[view.frames[i]];
        if (strings[frame->function] || strings[frame->file] || strings[frame->module])
            return true;
    }
    return false;
}

static int compare_lines(const void *left, const void *right, void *order)
{
    const struct line *a = left, *b = right;
    const enum column keys[] = {*(const enum column *)order, COLUMN_LIVE, COLUMN_ALLOCATIONS};
    for (size_t i = 0; i < LENGTH_OF(keys); i++)
        if (a->values[keys[i]] != b->values[keys[i]])
            return a->values[keys[i]] < b->values[keys[i]] ? 1 : -1;
    return (a->key > b->key) - (a->key < b->key);
}

struct line watch_list(struct watch *watch, const struct query *query, line_list *lines)
{
    bool *strings = *query->filter ? find_strings(&watch->catalog, query->filter) : NULL;
    struct index index = {0};
    struct line sum = {0};
    lines->count = 0;
    for (size_t i = 0; i < watch->result.stacks.count; i++) {
        const struct stack_entry *entry = &watch->result.stacks.items[i];
        uint64_t key = rows_key(GROUP_BY_FUNCTION, &watch->naming, entry->stack, false);
        if ((query->has_site && key != query->site) || (strings && !has_string(watch, entry->stack, strings)))
            continue;
        if (query->has_site)
            key = rows_key(GROUP_BY_STACK, &watch->naming, entry->stack, false);
        uint32_t number;
        if (index_add(&index, key, &number))
            ARRAY_PUSH(lines, (struct line){.key = key});
        add_to_line(&lines->items[number], watch, entry);
        add_to_line(&sum, watch, entry);
    }
    if (lines->count)
        qsort_r(lines->items, lines->count, sizeof *lines->items, compare_lines, &(enum column){query->order});
    index_deinit(&index);
    free(strings);
    return sum;
}
