/* The text of `check`. */
#include "attach/output/terminal.h"
#include "attach/output/text.h"

void text_write_limit(const struct view *view, const struct verdict *verdict, const struct limit *limit)
{
    static const char *const relations[] = {"within", "against", "over"};
    enum metric metric = limit->metric;
    bool is_change = verdict->baseline != NULL;
    struct units_text most = (metrics[metric].is_bytes ? units_size : units_count)((uint64_t)limit->most);
    struct units_text value = terminal_amount(metric, limit->value, is_change);
    fprintf(view->out, "%s is %s%s", limit->name, value.text, is_change ? " on the baseline" : "");
    if (limit->low != limit->high)
        fprintf(view->out, " (%s to %s)", terminal_amount(metric, limit->low, is_change).text,
                terminal_amount(metric, limit->high, is_change).text);
    fprintf(view->out, ", %s the limit of %s", relations[limit->outcome], most.text);
    if (limit->outcome == OUTCOME_FAILED)
        fprintf(view->out, " by %s",
                (metrics[metric].is_bytes ? units_size : units_count)((uint64_t)(limit->value - limit->most)).text);
    if (limit->doubt)
        fprintf(view->out, ": %s", limit->doubt);
}

void text_write_culprits(const struct view *view, const struct verdict *verdict, const struct limit *limit)
{
    struct view of_limit = *view;
    struct rows rows;
    size_t shown = 0;
    of_limit.metric = limit->metric;
    rows_init(&rows, verdict->result, verdict->baseline, GROUP_BY_STACK, view->naming);
    terminal_print_rows(&of_limit, &rows, 0, rows_rank_culprits(&rows, limit->metric), &shown);
    rows_deinit(&rows);
}

void text_write_verdict(const struct view *view, const struct verdict *verdict)
{
    static const char *const labels[] = {"PASS", "NO VERDICT", "FAIL"};
    static const enum style styles[] = {STYLE_GOOD, STYLE_WARNING, STYLE_BAD};
    terminal_print_caveats(view, &verdict->caveats);
    for (size_t i = 0; i < verdict->limits.count; i++) {
        const struct limit *limit = &verdict->limits.items[i];
        terminal_print(view, styles[limit->outcome], "%s", labels[limit->outcome]);
        fputs("  ", view->out);
        text_write_limit(view, verdict, limit);
        fputc('\n', view->out);
        if (limit->outcome == OUTCOME_FAILED)
            text_write_culprits(view, verdict, limit);
    }
    text_write_suppressions(view, verdict->result);
}
