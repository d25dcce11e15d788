#include "attach/output/charts.h"

#include "attach/analysis/call_tree.h"
#include "attach/output/terminal.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

enum { SPARKLINE_WIDTH = 40, TIMELINE_WIDTH = 64, TIMELINE_HEIGHT = 8, BAR_WIDTH = 40, MAX_INDENT = 80 };

static int64_t highest(const struct timeline *timeline, size_t first, size_t end)
{
    int64_t peak = timeline->moments[first].peak;
    for (size_t i = first; i < end; i++)
        peak = MAX(peak, timeline->moments[i].peak);
    return peak;
}

/* Row 0 is the lowest. */
static void print_chart_row(const struct view *view, const struct timeline *timeline, size_t width, int row, int height)
{
    static const char *const eighths[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    double top = (double)MAX(highest(timeline, 0, timeline->count), 1);
    for (size_t column = 0; column < width; column++) {
        int64_t peak = highest(timeline, column * timeline->count / width, (column + 1) * timeline->count / width);
        int level = MAX((int)lround((double)peak / top * height * 8), 1) - row * 8;
        fputs(eighths[MIN(MAX(level, 0), 8)], view->out);
    }
}

void chart_print_sparkline(const struct view *view, const struct timeline *timeline)
{
    print_chart_row(view, timeline, MIN(timeline->count, SPARKLINE_WIDTH), 0, 1);
}

void chart_print_timeline(const struct view *view, const struct result *result)
{
    const struct timeline *timeline = &result->timeline;
    const struct recording *recording = &result->recordings.items[0];
    uint64_t start = recording->window.start_ms, length = timeline->count * timeline->bucket_ms;
    fputc('\n', view->out);
    terminal_print(view, STYLE_BOLD, "Live bytes over time");
    for (int row = TIMELINE_HEIGHT - 1; row >= 0; row--) {
        struct units_text top = units_size((uint64_t)highest(timeline, 0, timeline->count));
        fprintf(view->out, "\n%10s │", row == TIMELINE_HEIGHT - 1 ? top.text : row == 0 ? "0 B" : "");
        print_chart_row(view, timeline, TIMELINE_WIDTH, row, TIMELINE_HEIGHT);
    }
    uint64_t end = result->recordings.count == 1 ? recording->window.end_ms : start + length;
    fprintf(view->out, "\n%12s%-32s%32s\n", "", terminal_time(start).text, terminal_time(end).text);
    for (size_t i = 0, shown = 0; i < recording->marks.count && shown < view->top; i++) {
        const struct mark *mark = &recording->marks.items[i];
        if (mark->ms < start || mark->ms > end || !mark->label)
            continue;
        terminal_print(view, STYLE_PLACE, "%*s^ %s", 12 + (int)((mark->ms - start) * TIMELINE_WIDTH / length), "",
                       catalog_string(result->catalog, mark->label));
        fputc('\n', view->out);
        shown++;
    }
}

static void print_histogram(const struct view *view, const char *title, const int64_t *counts,
                            const struct size_class *sizes)
{
    size_t first = HISTOGRAM_CLASSES, end = 0;
    int64_t most = 0;
    for (size_t i = 0; i < HISTOGRAM_CLASSES; i++) {
        if (counts[i]) {
            first = MIN(first, i);
            end = i + 1;
            most = MAX(most, counts[i]);
        }
    }
    if (most == 0)
        return;
    fputc('\n', view->out);
    terminal_print(view, STYLE_BOLD, "%s", title);
    fputc('\n', view->out);
    for (size_t i = first; i < end; i++) {
        fprintf(view->out, "  up to %9s %14s", (sizes ? units_size : terminal_time)(UINT64_C(1) << i).text,
                units_count((uint64_t)counts[i]).text);
        if (sizes)
            fprintf(view->out, " %10s", units_size((uint64_t)sizes[i].bytes).text);
        fputs(counts[i] ? "  " : "", view->out);
        for (int cell = 0; cell < (int)ceil((double)counts[i] / (double)most * BAR_WIDTH); cell++)
            fputs("■", view->out);
        fputc('\n', view->out);
    }
}

void chart_print_histograms(const struct view *view, const struct result *result)
{
    int64_t counts[HISTOGRAM_CLASSES];
    for (size_t i = 0; i < HISTOGRAM_CLASSES; i++)
        counts[i] = result->histograms.sizes[i].allocations;
    print_histogram(view, "Allocations by size", counts, result->histograms.sizes);
    if (result_has_mean_sizes(result) && result->totals.of[METRIC_ALLOCATIONS])
        fputs("  A summary has only the mean size of what each stack allocated at a time.\n", view->out);
    if (result->has_lifetimes)
        print_histogram(view, "Freed blocks by lifetime", result->histograms.lifetimes, NULL);
}

struct tree_printer {
    const struct view *view;
    const struct branch *branches;
    double total;
};

static void start_tree_line(const struct tree_printer *printer, int64_t value, int indent, bool is_fork)
{
    const struct view *view = printer->view;
    terminal_print(view, STYLE_BOLD, "%13s", terminal_amount(view->metric, value, false).text);
    terminal_print(view, STYLE_DIM, " %5.1f%%  %*s%s", 100 * fabs((double)value) / printer->total,
                   MIN(indent, MAX_INDENT), "", is_fork ? "+ " : "  ");
}

/* A branch that takes all of its parent is not indented, which keeps deep stacks on the screen. */
static void print_children(const struct tree_printer *printer, uint32_t parent, int indent)
{
    const struct view *view = printer->view;
    size_t shown = 0, hidden = 0;
    int64_t rest = 0;
    for (uint32_t at = printer->branches[parent].first_child; at; at = printer->branches[at].next_sibling) {
        const struct branch *branch = &printer->branches[at];
        if (view->top != SIZE_MAX && (shown++ >= view->top || fabs((double)branch->value) < printer->total / 100)) {
            hidden++;
            rest += branch->value;
            continue;
        }
        bool is_fork = parent == 0 || branch->value != printer->branches[parent].value;
        start_tree_line(printer, branch->value, is_fork ? indent : indent - 2, is_fork);
        terminal_print_frame(view, branch->frame, STYLE_PLAIN, 0);
        fputc('\n', view->out);
        print_children(printer, at, is_fork ? indent + 2 : indent);
    }
    if (hidden) {
        start_tree_line(printer, rest, indent, true);
        terminal_print(view, STYLE_DIM, "%zu smaller", hidden);
        fputc('\n', view->out);
    }
}

void chart_print_tree(const struct view *view, const struct result *result)
{
    call_tree tree = call_tree_build(result, view->naming, view->metric, view->tree == TREE_TOP_DOWN);
    struct tree_printer printer = {view, tree.items, 0};
    for (size_t i = 0; i < result->stacks.count; i++)
        printer.total += fabs((double)result->stacks.items[i].figures.of[view->metric]);
    print_children(&printer, 0, 0);
    free(tree.items);
}
