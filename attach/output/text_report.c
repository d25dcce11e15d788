/* The text of `report`. */
#include "attach/output/charts.h"
#include "attach/output/terminal.h"
#include "attach/output/text.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

enum { LONGEST_COMMAND = 100, TRACES_LISTED = 8 };

static void start_line(const struct view *view, const char *label)
{
    fprintf(view->out, "%-13s", label);
}

static void print_recording(const struct view *view, const struct result *result, const struct recording *recording)
{
    const struct trace_facts *facts = &recording->facts;
    const char *command = catalog_string(result->catalog, facts->command ? facts->command : facts->name);
    start_line(view, "Trace");
    terminal_print(view, STYLE_PLAIN, "%s: %s", recording->path, terminal_time(facts->duration_ms).text);
    if (facts->pid)
        fprintf(view->out, " of process %" PRIu64, facts->pid);
    fprintf(view->out, ", %s\n", end_reason_names[facts->end_reason]);
    if (command && result->recordings.count == 1) {
        start_line(view, "Command");
        terminal_print(view, STYLE_PLAIN, "%.*s%s", LONGEST_COMMAND, command,
                       strlen(command) > LONGEST_COMMAND ? "..." : "");
        fputc('\n', view->out);
    }
    const struct window *window = &recording->window;
    if (window->has_opened && (window->start_ms > 0 || window->end_ms < facts->duration_ms)) {
        start_line(view, "Window");
        fprintf(view->out, "%s to %s\n", terminal_time(window->start_ms).text, terminal_time(window->end_ms).text);
    }
}

static void print_resident(const struct view *view, const struct result *result)
{
    int64_t start, end, growth = result->recorded_growth;
    if (!result_resident(result, &start, &end))
        return;
    start_line(view, "RSS");
    fprintf(view->out, "%s, from %s to %s", units_size_change(end - start).text, units_size((uint64_t)start).text,
            units_size((uint64_t)end).text);
    if (end > start && !result_has_account(result))
        fprintf(view->out, "; the recorded %s %.0f%% of that",
                result->is_mappings ? "mappings explain" : "heap explains",
                100 * result_resident_share(growth, end - start));
    fputc('\n', view->out);
}

static void print_account(const struct view *view, const struct result *result)
{
    const struct memory_account *memory = &result->memory;
    if (!result_has_account(result) || !(memory->rise > 0 || memory->unexplained))
        return;
    start_line(view, "Anonymous");
    fprintf(view->out, "%s: %s recorded %s, %s freed but kept by the allocator, %s unexplained\n",
            units_size_change(memory->rise).text, units_size((uint64_t)memory->heap).text,
            result->is_mappings ? "heap and mappings" : "heap", units_size((uint64_t)memory->kept).text,
            units_size((uint64_t)memory->unexplained).text);
}

static void print_placement(const struct view *view, const struct result *result)
{
    const struct page_density *pages = &result->pages;
    int64_t crossed = result->totals.of[METRIC_OTHER_THREAD_FREES];
    if (crossed) {
        start_line(view, "Threads");
        fprintf(view->out, "%s %s freed on another thread\n", units_count((uint64_t)crossed).text,
                crossed == 1 ? "block was" : "blocks were");
    }
    if (pages->pages) {
        start_line(view, "Pages");
        fprintf(view->out, "live blocks fill %.0f%% of %s pages; at most a quarter full: %s\n",
                100 * (double)pages->used_bytes / (double)pages->page_bytes, units_count((uint64_t)pages->pages).text,
                units_count((uint64_t)pages->by_fill[0]).text);
    }
}

static void print_leaked(const struct view *view, const struct figures *totals)
{
    int64_t blocks = totals->of[METRIC_LEAKED_ALLOCATIONS];
    terminal_print_figure(view, totals, METRIC_LEAKED, false);
    fprintf(view->out, " in %s block%s", units_count((uint64_t)blocks).text, blocks == 1 ? "" : "s");
}

static void print_totals(const struct view *view, const struct result *result)
{
    const struct figures *totals = &result->totals;
    start_line(view, "Leaked");
    print_leaked(view, totals);
    fputc('\n', view->out);
    start_line(view, "Growth");
    terminal_print_figure(view, totals, METRIC_GROWTH, false);
    if (result->timeline.count >= 8 && !view->timeline) {
        fputs("  ", view->out);
        chart_print_sparkline(view, &result->timeline);
    }
    fputc('\n', view->out);
    start_line(view, "Peak");
    terminal_print_figure(view, totals, METRIC_PEAK, false);
    if (result->recordings.count == 1)
        fprintf(view->out, " at %s\n", terminal_time(result->recordings.items[0].window.peak_ms).text);
    else
        fputs(", the sum of the traces' peaks\n", view->out);
    start_line(view, result->is_mappings ? "Mappings" : "Allocations");
    terminal_print_figure(view, totals, METRIC_ALLOCATIONS, false);
    fprintf(view->out, " of %s in all", units_size((uint64_t)totals->of[METRIC_BYTES]).text);
    /* Samples do not tell which blocks were temporary. */
    if (!result->sample_interval)
        fprintf(view->out, ", %s temporary", units_count((uint64_t)totals->of[METRIC_TEMPORARY]).text);
    fputc('\n', view->out);
    uint64_t earlier_frees = result_facts(result).earlier_frees;
    if (earlier_frees && !result->is_mappings) {
        start_line(view, "Not counted");
        fprintf(view->out, "%s frees of blocks older than the recording\n", units_count(earlier_frees).text);
    }
    print_resident(view, result);
    print_account(view, result);
    print_placement(view, result);
}

static void print_heading(const struct view *view, enum style style, const char *heading)
{
    fputc('\n', view->out);
    terminal_print(view, style, "%s", heading);
    fputc('\n', view->out);
}

static const char *heading_of(const struct view *view, const struct result *result)
{
    static const char *const headings[METRIC_COUNT][2] = {
        [METRIC_ALLOCATIONS] = {"Most allocations", "Nothing was allocated."},
        [METRIC_BYTES] = {"Most bytes allocated", "Nothing was allocated."},
        [METRIC_TEMPORARY] = {"Most temporary allocations", "No allocation was temporary."},
        [METRIC_PEAK] = {"Largest shares of the peak", "Nothing was live."},
        [METRIC_LEAKED] = {"Allocated and not freed", "Nothing leaked."},
        [METRIC_GROWTH] = {"Most growth", "Nothing grew or shrank."},
    };
    bool is_empty = true;
    for (size_t i = 0; i < result->stacks.count; i++)
        is_empty &= result->stacks.items[i].figures.of[view->metric] == 0;
    /* "Nothing leaked" would claim too much for a trace that is cut short. */
    bool is_doubtful = result->sample_interval || caveats_are_grave(result);
    return is_empty && is_doubtful ? "What was recorded has nothing to list." : headings[view->metric][is_empty];
}

static size_t count_listed(const struct view *view, const struct rows *rows, size_t first, size_t end)
{
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        count += rows->list.items[i].figures.of[view->metric] != 0;
    return count;
}

static void print_entries(const struct view *view, const struct result *result)
{
    struct rows rows;
    size_t rising = 0, shown = 0;
    rows_init(&rows, result, NULL, view->grouping, view->naming);
    rows_rank(&rows, view->metric, view->rising_first ? RANK_RISING_FIRST : RANK_LARGEST);
    while (view->rising_first && rising < rows.list.count && rows.list.items[rising].figures.trend == TREND_RISING)
        rising++;
    /* Both lists share the entries that --top allows. Many small leaks must not hide the largest holders. */
    struct view part = *view;
    size_t others = count_listed(view, &rows, rising, rows.list.count);
    part.top -= MIN(others, view->top / 3);
    if (count_listed(view, &rows, 0, rising)) {
        print_heading(view, STYLE_BAD, "Keeps rising");
        terminal_print_rows(&part, &rows, 0, rising, &shown);
    }
    part.top = view->top - shown;
    if (shown == 0 || others) {
        print_heading(view, STYLE_BOLD, shown ? "Not freed, but not rising" : heading_of(view, result));
        terminal_print_rows(&part, &rows, rising, rows.list.count, &shown);
    }
    rows_deinit(&rows);
}

void text_write_suppressions(const struct view *view, const struct result *result)
{
    if (result->suppressions.count)
        print_heading(view, STYLE_BOLD, "Suppressions");
    for (size_t i = 0; i < result->suppressions.count; i++) {
        const struct suppression *suppression = &result->suppressions.items[i];
        terminal_print(view, STYLE_PLAIN, "  leak:%s%s ", catalog_string(result->catalog, suppression->pattern),
                       suppression->is_from_trace ? " (from the trace)" : "");
        if (suppression->has_matched)
            fprintf(view->out, "hid %s in %s block%s", units_size((uint64_t)suppression->leaked_bytes).text,
                    units_count((uint64_t)suppression->leaked_allocations).text,
                    suppression->leaked_allocations == 1 ? "" : "s");
        else
            terminal_print(view, STYLE_WARNING, "matched nothing");
        fputc('\n', view->out);
    }
}

void text_write_report(const struct view *view, const struct result *result)
{
    caveat_list caveats = {0};
    caveats_collect(&caveats, result, false);
    terminal_print_caveats(view, &caveats);
    fputs(caveats.count ? "\n" : "", view->out);
    caveats_deinit(&caveats);
    for (size_t i = 0; i < result->recordings.count && i < TRACES_LISTED; i++)
        print_recording(view, result, &result->recordings.items[i]);
    if (result->recordings.count > TRACES_LISTED)
        fprintf(view->out, "%13sand %zu more\n", "", result->recordings.count - TRACES_LISTED);
    print_totals(view, result);
    if (view->timeline)
        chart_print_timeline(view, result);
    if (view->histogram)
        chart_print_histograms(view, result);
    if (view->tree) {
        print_heading(view, STYLE_BOLD, heading_of(view, result));
        chart_print_tree(view, result);
    } else {
        print_entries(view, result);
    }
    text_write_suppressions(view, result);
}

void text_write_summary(const struct view *view, const struct result *result)
{
    fputs("Leaked ", view->out);
    print_leaked(view, &result->totals);
    fputs("; peak ", view->out);
    terminal_print_figure(view, &result->totals, METRIC_PEAK, false);
    fputs("; ", view->out);
    terminal_print_figure(view, &result->totals, METRIC_ALLOCATIONS, false);
    fputs(result->totals.of[METRIC_ALLOCATIONS] == 1 ? " allocation\n" : " allocations\n", view->out);
    struct rows rows;
    size_t shown = 0;
    rows_init(&rows, result, NULL, GROUP_BY_STACK, view->naming);
    rows_rank(&rows, METRIC_LEAKED, RANK_RISING_FIRST);
    terminal_print_rows(view, &rows, 0, rows.list.count, &shown);
    rows_deinit(&rows);
}
