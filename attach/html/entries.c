#include "attach/html/entries.h"

#include "attach/html/tables.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MOST_STACKS = 20000, MOST_SITES = 10000, SPAN_SIZE = 32 /* In JSON, with room to spare. */ };

/* A stack, a site, or a remainder. */
struct entry {
    struct figures figures, before; /* In a comparison, the change and what it is from. */
    series points, hidden_points;   /* Of stacks that no suppression matches, and of the others. */
    size_t stack_count;
    uint32_t stack, site;
    double importance;
    bool is_listed;
    uint32_t place; /* Among the page's entries: its own if it is listed, else its remainder's. */

    /* Of a site: its stacks that are not listed yet, and the room kept for their remainder. */
    size_t waiting, reserve;
};

typedef ARRAY(struct entry) entry_list;

struct packing {
    const struct result *result;
    bool compares;
    struct tables tables;
    struct table_text written, site_errors;
    uint32_t written_count;
    entry_list stacks, sites;
    uint32_t *stack_of_entry; /* For each of the result's stacks, its number in `stacks`. */
};

static void append_points(series *sum, const series *points)
{
    for (size_t i = 0; i < points->count; i++) {
        const struct point *point = &points->items[i];
        point_add(series_at(sum, point->ms), point);
    }
}

static void entry_add(struct entry *sum, const struct entry *entry)
{
    figures_add(&sum->figures, &entry->figures);
    figures_add(&sum->before, &entry->before);
    append_points(&sum->points, &entry->points);
    append_points(&sum->hidden_points, &entry->hidden_points);
    sum->stack_count += entry->stack_count;
}

static void entry_clear(struct entry *entry)
{
    free(entry->points.items);
    free(entry->hidden_points.items);
    *entry = (struct entry){.stack = entry->stack, .site = entry->site};
}

static void collect(struct packing *packing, const struct result *before)
{
    const struct result *result = packing->result;
    struct naming *naming = packing->tables.naming;
    struct index stack_index = {0}, site_index = {0};
    struct rows rows;
    rows_init(&rows, result, before, GROUP_BY_STACK, naming);
    for (size_t i = 0; i < rows.list.count; i++) {
        struct entry entry = {
            .figures = rows.list.items[i].figures, .stack_count = 1, .stack = rows.list.items[i].entry->stack};
        if (before)
            entry.before = rows.before[i];
        if (index_add(&site_index, rows_key(GROUP_BY_FUNCTION, naming, entry.stack, before), &entry.site))
            ARRAY_PUSH(&packing->sites, (struct entry){.stack = entry.stack, .site = entry.site});
        ARRAY_PUSH(&packing->stacks, entry);
    }
    rows_deinit(&rows);

    /* Numbered as the rows are: in the order in which their keys first appear. */
    packing->stack_of_entry = xcalloc(result->stacks.count + 1, sizeof *packing->stack_of_entry);
    for (size_t i = 0; i < result->stacks.count && !before; i++) {
        const struct stack_entry *source = &result->stacks.items[i];
        index_add(&stack_index, rows_key(GROUP_BY_STACK, naming, source->stack, false), &packing->stack_of_entry[i]);
        struct entry *entry = &packing->stacks.items[packing->stack_of_entry[i]];
        append_points(source->is_suppressed ? &entry->hidden_points : &entry->points, &source->points);
    }
    for (size_t i = 0; i < packing->stacks.count; i++)
        entry_add(&packing->sites.items[packing->stacks.items[i].site], &packing->stacks.items[i]);
    index_deinit(&stack_index);
    index_deinit(&site_index);
}

static int compare_importance(const void *left, const void *right)
{
    const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;
    return a->importance != b->importance ? (a->importance < b->importance ? 1 : -1) : (a > b) - (a < b);
}

/* By the largest share that each has of any metric. A rising one also has a share of the rise.
 * The caller frees the result. */
static struct entry **rank(const entry_list *entries)
{
    double totals[METRIC_COUNT] = {0}, rate = 0;
    struct entry **ranked = xcalloc(entries->count + 1, sizeof(struct entry *));
    for (size_t i = 0; i < entries->count; i++) {
        rate += fabs((double)entries->items[i].figures.rate);
        for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
            totals[metric] += fabs((double)entries->items[i].figures.of[metric]);
    }
    for (size_t i = 0; i < entries->count; i++) {
        struct entry *entry = ranked[i] = &entries->items[i];
        entry->importance = rate > 0 ? (double)entry->figures.rate / rate : 0;
        for (enum metric metric = 0; metric <= METRIC_LIVE; metric++) {
            /* In a comparison, what is large but has not changed still gives the picture its shape. */
            double size = fabs((double)entry->figures.of[metric]) + fabs((double)entry->before.of[metric]) / 100;
            entry->importance = fmax(entry->importance, size / fmax(totals[metric], 1));
        }
    }
    qsort(ranked, entries->count, sizeof(struct entry *), compare_importance);
    return ranked;
}

static void write_numbers(FILE *out, const int64_t *numbers, size_t count, bool is_first)
{
    for (size_t i = 0; i < count; i++)
        fprintf(out, is_first && i == 0 ? "%" PRId64 : ",%" PRId64, numbers[i]);
}

static void write_figures(FILE *out, const int64_t *values, size_t count)
{
    while (count > 0 && values[count - 1] == 0)
        count--;
    fputs(",[", out);
    write_numbers(out, values, count, true);
    fputc(']', out);
}

static void write_points(FILE *out, const series *points, uint64_t bucket_ms)
{
    fputs(",[", out);
    for (size_t i = 0; i < points->count; i++) {
        const struct point *point = &points->items[i];
        const int64_t numbers[] = {
            (int64_t)(point->ms / bucket_ms), point->allocations, point->bytes, point->temporary, point->live_change,
            point->leaked_allocations,        point->leaked_bytes};
        write_numbers(out, numbers, LENGTH_OF(numbers), i == 0);
    }
    fputc(']', out);
}

static void write_errors(FILE *out, const struct figures *figures)
{
    int64_t errors[METRIC_COUNT];
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        errors[metric] = figures_error(figures, metric);
    write_figures(out, errors, METRIC_COUNT);
}

/* The margin of a sum does not follow from the margins of its parts, so the page is given it. */
static void list_site_errors(struct packing *packing, const struct entry *site)
{
    if (site->stack_count < 2 || site->figures.sample_interval == 0)
        return;
    FILE *out = table_text_next(&packing->site_errors);
    fprintf(out, "[%" PRIu32, site->site);
    write_errors(out, &site->figures);
    fputc(']', out);
}

static size_t size_of_tables(struct packing *packing)
{
    return tables_size(&packing->tables) + table_text_size(&packing->site_errors);
}

enum depth { WHOLE_STACK, SITE_ONLY, NO_FRAMES };

static void write_entry(struct packing *packing, FILE *out, const struct entry *entry, enum depth depth)
{
    struct stack_view view =
        depth == NO_FRAMES ? (struct stack_view){0} : naming_view(packing->tables.naming, entry->stack);
    if (depth == SITE_ONLY && view.count)
        view = (struct stack_view){.frames = view.frames + view.own, .count = 1, .outer = 1};
    fprintf(out, "[%ld,%ld,%zu,%zu,%zu,%d,%.4g", depth == NO_FRAMES ? -1 : (long)entry->site,
            tables_add_stack(&packing->tables, view.frames, view.count), view.own, view.outer,
            depth == WHOLE_STACK ? 0 : entry->stack_count, entry->figures.trend, (double)entry->figures.rate);
    write_figures(out, entry->figures.of, METRIC_COUNT);
    write_errors(out, &entry->figures);
    if (packing->compares) {
        write_figures(out, entry->before.of, METRIC_COUNT);
    } else {
        write_points(out, &entry->points, packing->result->timeline.bucket_ms);
        write_points(out, &entry->hidden_points, packing->result->timeline.bucket_ms);
    }
    fputc(']', out);
}

static uint32_t list_entry(struct packing *packing, const struct entry *entry, enum depth depth)
{
    write_entry(packing, table_text_next(&packing->written), entry, depth);
    return packing->written_count++;
}

/* Returns the room to keep for the sites' remainders, none of which is longer than its whole site. */
static size_t choose_sites(struct packing *packing, size_t budget)
{
    char *text;
    size_t size = 0;
    FILE *trial = xchecked(open_memstream(&text, &size));
    struct entry **ranked = rank(&packing->sites);
    for (size_t i = 0; i < packing->sites.count; i++) {
        struct entry *site = ranked[i];
        size_t used = (size_t)ftell(trial), stack_count = site->stack_count;
        bool fits = i < MOST_SITES && used + size_of_tables(packing) < budget;
        if (fits) {
            write_entry(packing, trial, site, SITE_ONLY);
            list_site_errors(packing, site);
        }
        entry_clear(site);
        site->is_listed = fits;
        site->waiting = stack_count;
        site->reserve = (size_t)ftell(trial) - used;
    }
    fclose(trial);
    free(text);
    free(ranked);
    return size;
}

static void list_stacks(struct packing *packing, size_t budget)
{
    struct entry **ranked = rank(&packing->stacks);
    struct entry rest = {0};
    for (size_t i = 0; i < packing->stacks.count; i++) {
        struct entry *stack = ranked[i], *site = &packing->sites.items[stack->site];
        /* A site is in the page whole or not at all. */
        stack->is_listed = (site->is_listed || site->waiting == 1) && packing->written_count < MOST_STACKS &&
                           table_text_size(&packing->written) + size_of_tables(packing) < budget;
        if (stack->is_listed) {
            stack->place = list_entry(packing, stack, WHOLE_STACK);
            budget += --site->waiting ? 0 : site->reserve;
        } else {
            entry_add(site->is_listed ? site : &rest, stack);
        }
    }
    if (rest.stack_count)
        rest.place = list_entry(packing, &rest, NO_FRAMES);
    for (size_t i = 0; i < packing->sites.count; i++) {
        struct entry *site = &packing->sites.items[i];
        site->place = site->stack_count ? list_entry(packing, site, SITE_ONLY) : rest.place;
    }
    entry_clear(&rest);
    free(ranked);
}

/* Sums the spans by the entries that stand for their stacks. Writes none when they take more than `room`. */
static void write_spans(const struct packing *packing, FILE *out, size_t room)
{
    const struct result *result = packing->result;
    uint64_t bucket_ms = result->timeline.bucket_ms;
    struct spans spans = {.has_overflowed = result->spans.has_overflowed};
    for (size_t i = 0; i < result->spans.list.count; i++) {
        struct span span = result->spans.list.items[i];
        uint32_t number;
        if (!index_find(&result->stack_index, span.owner, &number))
            continue;
        const struct entry *stack = &packing->stacks.items[packing->stack_of_entry[number]];
        span.owner = stack->is_listed ? stack->place : packing->sites.items[stack->site].place;
        spans_add(&spans, span, bucket_ms);
    }
    struct table_text table;
    table_text_init(&table);
    for (size_t i = 0; i < spans.list.count && table_text_size(&table) <= room; i++) {
        const struct span *span = &spans.list.items[i];
        const int64_t numbers[] = {span->owner,
                                   (int64_t)(span->birth_ms / bucket_ms),
                                   (int64_t)(span->death_ms / bucket_ms),
                                   span->frees,
                                   span->bytes,
                                   span->temporary};
        write_numbers(table_text_next(&table), numbers, LENGTH_OF(numbers), true);
    }
    bool fits = !spans.has_overflowed && table_text_size(&table) <= room;
    table_text_finish(&table, "spans", fits ? out : NULL);
    spans_deinit(&spans);
}

static void entry_list_deinit(entry_list *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        entry_clear(&entries->items[i]);
    free(entries->items);
}

char *entries_dump(struct naming *naming, const struct result *result, const struct result *before, size_t budget)
{
    struct packing packing = {.result = result, .compares = before};
    tables_init(&packing.tables, naming);
    table_text_init(&packing.written);
    table_text_init(&packing.site_errors);
    collect(&packing, before);
    size_t for_spans = MIN(result->spans.list.count * SPAN_SIZE, budget / 3);
    size_t for_sites = choose_sites(&packing, (budget - for_spans) * 2 / 5);
    list_stacks(&packing, budget - for_spans - MIN(for_sites, budget - for_spans));

    char *text;
    size_t size;
    FILE *out = xchecked(open_memstream(&text, &size));
    fputc('{', out);
    tables_finish(&packing.tables, out);
    table_text_finish(&packing.written, "entries", out);
    table_text_finish(&packing.site_errors, "site_errors", out);
    write_spans(&packing, out, budget - MIN((size_t)ftell(out), budget - for_spans));
    fprintf(out, "\"stack_count\":%zu}", packing.stacks.count);
    fclose(out);
    entry_list_deinit(&packing.stacks);
    entry_list_deinit(&packing.sites);
    free(packing.stack_of_entry);
    return text;
}
