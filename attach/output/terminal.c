#include "attach/output/terminal.h"

#include "attach/base/clock.h"
#include "attach/base/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { WIDEST_ALIGNED_NAME = 48, LONGEST_SHORT_NAME = 160 };

void terminal_print(const struct view *view, enum style style, const char *format, ...)
{
    static const char *const codes[] = {[STYLE_BOLD] = "1",     [STYLE_DIM] = "2",     [STYLE_BAD] = "1;31",
                                        [STYLE_WARNING] = "33", [STYLE_GOOD] = "1;32", [STYLE_PLACE] = "36"};
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    bool is_styled = view->color && codes[style];
    if (is_styled)
        fprintf(view->out, "\033[%sm", codes[style]);
    text_print(view->out, xchecked(length < 0 ? NULL : text));
    if (is_styled)
        fputs("\033[0m", view->out);
    free(text);
}

struct units_text terminal_amount(enum metric metric, int64_t value, bool with_sign)
{
    with_sign |= metric == METRIC_GROWTH || value < 0;
    if (metrics[metric].is_bytes)
        return with_sign ? units_size_change(value) : units_size((uint64_t)value);
    struct units_text amount;
    snprintf(amount.text, sizeof amount.text, "%s%.30s",
             value < 0            ? "-"
             : with_sign && value ? "+"
                                  : "",
             units_count((uint64_t)llabs(value)).text);
    return amount;
}

struct units_text terminal_time(uint64_t ms)
{
    return units_duration(ms * MILLISECOND);
}

void terminal_print_figure(const struct view *view, const struct figures *figures, enum metric metric, bool is_change)
{
    int64_t error = figures_error(figures, metric);
    terminal_print(view, STYLE_BOLD, "%s%s", error ? "~" : "",
                   terminal_amount(metric, figures->of[metric], is_change).text);
    if (error)
        terminal_print(view, STYLE_DIM, " ± %s",
                       (metrics[metric].is_bytes ? units_size : units_count)((uint64_t)error).text);
}

void terminal_print_caveats(const struct view *view, const caveat_list *caveats)
{
    for (size_t i = 0; i < caveats->count; i++) {
        const struct caveat *caveat = &caveats->items[i];
        terminal_print(view, caveat->is_grave ? STYLE_BAD : STYLE_WARNING, "%s: %s",
                       caveat->is_grave ? "WARNING" : "Note", caveat->text);
        fputc('\n', view->out);
    }
}

/* The file with its folder, which tells most files of one name apart. */
static const char *shorten_path(const char *path)
{
    const char *last = strrchr(path, '/');
    const char *before = last ? memrchr(path, '/', (size_t)(last - path)) : NULL;
    return before && before > path ? before + 1 : path;
}

static char *frame_name(const struct view *view, uint32_t frame)
{
    char *name = naming_describe(view->naming, &view->naming->catalog->frames.items[frame]);
    if (view->naming->fold && strlen(name) > LONGEST_SHORT_NAME)
        memcpy(name + LONGEST_SHORT_NAME - 3, "...", 4);
    return name;
}

void terminal_print_frame(const struct view *view, uint32_t number, enum style style, int width)
{
    const struct catalog *catalog = view->naming->catalog;
    const struct trace_frame *frame = &catalog->frames.items[number];
    const char *file = catalog_string(catalog, frame->file), *module = catalog_string(catalog, frame->module);
    char *name = frame_name(view, number);
    terminal_print(view, style, "%s", name);
    if (file || (module && frame->function))
        fprintf(view->out, "%*s", MAX(width - (int)strlen(name), 0) + 2, "");
    if (file)
        terminal_print(view, STYLE_PLACE, frame->line ? "%s:%u" : "%s", view->naming->fold ? shorten_path(file) : file,
                       frame->line);
    else if (module && frame->function)
        terminal_print(view, STYLE_DIM, "in %s", view->naming->fold ? basename(module) : module);
    free(name);
}

static void print_stack(const struct view *view, uint32_t stack)
{
    struct stack_view frames = naming_view(view->naming, stack);
    size_t end = frames.own + MIN(frames.outer - frames.own, view->frames);
    end += end + 1 == frames.outer;
    int width = 0;
    for (size_t i = frames.own; i < end; i++) {
        char *name = frame_name(view, frames.frames[i]);
        if (strlen(name) <= WIDEST_ALIGNED_NAME)
            width = MAX(width, (int)strlen(name));
        free(name);
    }
    if (frames.count == 0)
        fputs("      (no stack)\n", view->out);
    for (size_t i = frames.own; i < end; i++) {
        fputs("      ", view->out);
        terminal_print_frame(view, frames.frames[i], i == frames.own ? STYLE_BOLD : STYLE_PLAIN, width);
        if (i == frames.own && i > 0) {
            char *wrapper = frame_name(view, frames.frames[i - 1]);
            terminal_print(view, STYLE_DIM, "  via %s", wrapper);
            free(wrapper);
        }
        fputc('\n', view->out);
    }
    if (end < frames.outer) {
        terminal_print(view, STYLE_DIM, "      ... %zu more frames", frames.outer - end);
        fputc('\n', view->out);
    }
}

static void print_trend(const struct view *view, const struct figures *figures)
{
    if (figures->trend == TREND_UNKNOWN || figures->of[METRIC_LIVE] == 0)
        return;
    fputs(", ", view->out);
    bool is_slow = figures->rate < 100;
    if (figures->trend == TREND_RISING)
        terminal_print(view, STYLE_BAD, "rising %s/%s",
                       units_size((uint64_t)(figures->rate * (is_slow ? 3600.0F : 1.0F))).text, is_slow ? "h" : "s");
    else
        fputs(figures->trend == TREND_LEVELLED ? "levelled off" : "in flight", view->out);
}

static void print_context(const struct view *view, const struct figures *figures)
{
    static const struct {
        enum metric metric;
        const char *before, *one, *many;
    } contexts[METRIC_COUNT] = {
        [METRIC_ALLOCATIONS] = {METRIC_BYTES, " of", " in all", " in all"},
        [METRIC_BYTES] = {METRIC_ALLOCATIONS, " in", " allocation", " allocations"},
        [METRIC_TEMPORARY] = {METRIC_ALLOCATIONS, " of", " allocation", " allocations"},
        [METRIC_PEAK] = {METRIC_LEAKED, ",", " leaked", " leaked"},
        [METRIC_LEAKED] = {METRIC_LEAKED_ALLOCATIONS, " in", " block", " blocks"},
        [METRIC_GROWTH] = {METRIC_LIVE, " to", "", ""},
    };
    int64_t value = figures->of[contexts[view->metric].metric];
    fprintf(view->out, "%s %s%s", contexts[view->metric].before,
            terminal_amount(contexts[view->metric].metric, value, false).text,
            value == 1 ? contexts[view->metric].one : contexts[view->metric].many);
    if (view->metric != METRIC_LEAKED && view->metric != METRIC_GROWTH)
        return;
    if (view->metric == METRIC_LEAKED && figures->of[METRIC_GROWTH] != figures->of[METRIC_LEAKED])
        fprintf(view->out, ", growth %s", units_size_change(figures->of[METRIC_GROWTH]).text);
    print_trend(view, figures);
}

static void print_headline(const struct view *view, const struct rows *rows, const struct row *row)
{
    const struct figures *figures = &row->figures;
    terminal_print_figure(view, figures, view->metric, rows->before != NULL);
    fprintf(view->out, " %s", metrics[view->metric].noun);
    if (rows->before) {
        const struct figures *before = &rows->before[row->number];
        int64_t value = before->of[view->metric];
        fprintf(view->out, ", from %s to %s", terminal_amount(view->metric, value, false).text,
                terminal_amount(view->metric, value + figures->of[view->metric], false).text);
        if (before->of[METRIC_ALLOCATIONS] == 0)
            terminal_print(view, STYLE_WARNING, " (new)");
        else if (before->of[METRIC_ALLOCATIONS] + figures->of[METRIC_ALLOCATIONS] == 0)
            terminal_print(view, STYLE_GOOD, " (gone)");
    } else {
        print_context(view, figures);
    }
    if (figures_are_unsure(figures))
        terminal_print(view, STYLE_WARNING, " (unsure: %s missed frees)",
                       units_count((uint64_t)figures->of[METRIC_MISSED_FREES]).text);
}

static void print_row(const struct view *view, const struct rows *rows, const struct row *row, size_t rank)
{
    fprintf(view->out, "%3zu. ", rank);
    print_headline(view, rows, row);
    if (rows->grouping == GROUP_BY_STACK) {
        uint32_t protection = row->entry->protection, flags = row->entry->map_flags;
        /* glibc maps a thread's stack with no access and opens it afterwards, so its protection would mislead. */
        if (flags & MAP_STACK)
            terminal_print(view, STYLE_DIM, " [stack]");
        else if (flags)
            terminal_print(view, STYLE_DIM, " [%c%c%c %s %s]", protection & PROT_READ ? 'r' : '-',
                           protection & PROT_WRITE ? 'w' : '-', protection & PROT_EXEC ? 'x' : '-',
                           flags & MAP_SHARED ? "shared" : "private", flags & MAP_ANONYMOUS ? "anonymous" : "file");
        fputc('\n', view->out);
        print_stack(view, row->entry->stack);
        return;
    }
    char *name = row_name(rows, row, view->naming);
    fputs("\n      ", view->out);
    terminal_print(view, STYLE_PLACE, "%s", name ? name : "(unknown)");
    fputc('\n', view->out);
    free(name);
}

void terminal_print_rows(const struct view *view, const struct rows *rows, size_t first, size_t end, size_t *shown)
{
    size_t listed = 0;
    int64_t rest = 0;
    for (size_t i = first; i < end; i++) {
        const struct row *row = &rows->list.items[i];
        if (row->figures.of[view->metric] == 0)
            continue;
        if (listed++ < view->top)
            print_row(view, rows, row, ++*shown);
        else
            rest += row->figures.of[view->metric];
    }
    if (listed > view->top) {
        terminal_print(view, STYLE_DIM, "     and %s more: %s %s", units_count(listed - view->top).text,
                       terminal_amount(view->metric, rest, rows->before != NULL).text, metrics[view->metric].noun);
        fputc('\n', view->out);
    }
}
