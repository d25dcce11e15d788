#include "attach/analysis/rows.h"

#include <stdlib.h>
#include <string.h>

uint64_t rows_key(enum grouping grouping, struct naming *naming, uint32_t stack, bool across_builds)
{
    if (grouping == GROUP_NOTHING)
        return stack;
    if (grouping == GROUP_BY_FUNCTION || grouping == GROUP_BY_MODULE) {
        const struct trace_frame *frame = naming_own_frame(naming, stack);
        if (grouping == GROUP_BY_MODULE)
            return across_builds ? naming_key(naming, &(struct trace_frame){.module = frame->module}) : frame->module;
        return frame->function || across_builds ? naming_key(naming, frame) : frame_key(frame);
    }
    struct stack_view view = naming_view(naming, stack);
    uint64_t key = 0;
    for (size_t i = view.own; i < view.outer; i++) {
        const struct trace_frame *frame = &naming->catalog->frames.items[view.frames[i]];
        key = hash_combine(key,
                           grouping == GROUP_BY_NAMES || across_builds ? naming_key(naming, frame) : frame_key(frame));
    }
    return key;
}

static void add_rows(struct rows *rows, struct index *index, const struct result *result, struct naming *naming,
                     bool across_builds)
{
    bool by_thread = rows->grouping == GROUP_BY_THREAD;
    for (size_t i = 0; i < (by_thread ? result->threads.count : result->stacks.count); i++) {
        const struct stack_entry *entry = by_thread ? NULL : &result->stacks.items[i];
        const struct figures *figures = entry ? &entry->figures : &result->threads.items[i].figures;
        uint32_t thread = entry ? 0 : result->threads.items[i].name, number;
        if (index_add(index, entry ? rows_key(rows->grouping, naming, entry->stack, across_builds) : thread, &number))
            ARRAY_PUSH(&rows->list, (struct row){.thread = thread, .number = number});
        struct row *row = &rows->list.items[number];
        /* The stack that leaks most stands for the row. */
        if (!row->entry || !row->figures.of[METRIC_ALLOCATIONS] ||
            figures->of[METRIC_LEAKED] > row->entry->figures.of[METRIC_LEAKED])
            row->entry = entry;
        figures_add(&row->figures, figures);
    }
}

void rows_init(struct rows *rows, const struct result *result, const struct result *before, enum grouping grouping,
               struct naming *naming)
{
    *rows = (struct rows){.grouping = grouping};
    struct index index = {0};
    if (before) {
        add_rows(rows, &index, before, naming, true);
        rows->before =
            xcalloc(rows->list.count + result->stacks.count + result->threads.count + 1, sizeof *rows->before);
        for (size_t i = 0; i < rows->list.count; i++) {
            rows->before[i] = rows->list.items[i].figures;
            rows->list.items[i].figures = (struct figures){0};
        }
    }
    add_rows(rows, &index, result, naming, before != NULL);
    for (size_t i = 0; before && i < rows->list.count; i++)
        rows->list.items[i].figures = figures_change(&rows->before[i], &rows->list.items[i].figures);
    index_deinit(&index);
}

void rows_deinit(struct rows *rows)
{
    free(rows->list.items);
    free(rows->before);
}

struct order {
    enum metric metric;
    enum ranking ranking;
};

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct row *a = left, *b = right;
    const struct order *order = context;
    int rising = (b->figures.trend == TREND_RISING) - (a->figures.trend == TREND_RISING);
    if (order->ranking == RANK_RISING_FIRST && rising)
        return rising;
    const enum metric keys[] = {order->metric, METRIC_BYTES, METRIC_ALLOCATIONS};
    for (size_t i = 0; i < LENGTH_OF(keys); i++) {
        int64_t x = a->figures.of[keys[i]], y = b->figures.of[keys[i]];
        if (order->ranking == RANK_LARGEST_CHANGE && llabs(x) != llabs(y))
            return llabs(x) < llabs(y) ? 1 : -1;
        if (x != y)
            return x < y ? 1 : -1;
    }
    return (a->number > b->number) - (a->number < b->number);
}

void rows_rank(struct rows *rows, enum metric metric, enum ranking ranking)
{
    if (rows->list.count)
        qsort_r(rows->list.items, rows->list.count, sizeof(struct row), compare_rows, &(struct order){metric, ranking});
}

size_t rows_rank_culprits(struct rows *rows, enum metric metric)
{
    size_t count = 0;
    rows_rank(rows, metric, RANK_LARGEST);
    while (count < rows->list.count && rows->list.items[count].figures.of[metric] > 0)
        count++;
    return count;
}

char *row_name(const struct rows *rows, const struct row *row, struct naming *naming)
{
    uint32_t string = row->thread;
    if (row->entry) {
        const struct trace_frame *frame = naming_own_frame(naming, row->entry->stack);
        if (rows->grouping != GROUP_BY_MODULE)
            return frame->function || frame->offset ? naming_describe(naming, frame) : NULL;
        string = frame->module;
    }
    return string ? xstrdup(catalog_string(naming->catalog, string)) : NULL;
}
