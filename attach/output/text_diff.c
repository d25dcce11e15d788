/* The text of `diff`. */
#include "attach/output/terminal.h"
#include "attach/output/text.h"

static void print_totals(const struct view *view, const struct figures *before, const struct figures *after)
{
    static const struct {
        enum metric metric;
        const char *label;
    } lines[] = {{METRIC_LEAKED, "Leaked"},           {METRIC_GROWTH, "Growth"},   {METRIC_PEAK, "Peak"},
                 {METRIC_ALLOCATIONS, "Allocations"}, {METRIC_BYTES, "Allocated"}, {METRIC_TEMPORARY, "Temporary"}};
    struct figures change = figures_change(before, after);
    terminal_print(view, STYLE_DIM, "%-13s%14s %14s   %s", "", "before", "after", "change");
    for (size_t i = 0; i < LENGTH_OF(lines); i++) {
        enum metric metric = lines[i].metric;
        fprintf(view->out, "\n%-13s%14s %14s   ", lines[i].label,
                terminal_amount(metric, before->of[metric], false).text,
                terminal_amount(metric, after->of[metric], false).text);
        terminal_print_figure(view, &change, metric, true);
        if (before->of[metric] > 0 && change.of[metric])
            fprintf(view->out, " (%+.1f%%)", 100 * (double)change.of[metric] / (double)before->of[metric]);
    }
    fputc('\n', view->out);
}

void text_write_diff(const struct view *view, const struct result *before, const struct result *after)
{
    caveat_list caveats = {0};
    caveats_collect(&caveats, before, true);
    caveats_collect(&caveats, after, true);
    terminal_print_caveats(view, &caveats);
    fputs(caveats.count ? "\n" : "", view->out);
    caveats_deinit(&caveats);
    print_totals(view, &before->totals, &after->totals);

    struct rows rows;
    size_t shown = 0;
    rows_init(&rows, after, before, view->grouping, view->naming);
    rows_rank(&rows, view->metric, RANK_LARGEST_CHANGE);
    bool has_change = rows.list.count && rows.list.items[0].figures.of[view->metric];
    fputc('\n', view->out);
    terminal_print(view, STYLE_BOLD, has_change ? "Largest changes, by %s" : "No entry changed, by %s",
                   metrics[view->metric].option);
    fputc('\n', view->out);
    terminal_print_rows(view, &rows, 0, rows.list.count, &shown);
    rows_deinit(&rows);
}
