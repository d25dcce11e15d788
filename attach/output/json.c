/* Stacks can be millions, so they are written one at a time, into objects that are left open for them. */
#include "attach/output/json.h"

#include "attach/output/json_values.h"

#include <stdlib.h>
#include <string.h>

struct writer {
    const struct view *view;
    bool is_sampled;
    char **frames; /* Each one's text, once it was needed. */
};

static struct writer writer_create(const struct view *view, const struct result *result, const struct result *other)
{
    return (struct writer){view, result->sample_interval || (other && other->sample_interval),
                           xcalloc(result->catalog->frames.count, sizeof(char *))};
}

static void writer_finish(struct writer *writer)
{
    fputs("}\n", writer->view->out);
    for (size_t i = 0; i < writer->view->naming->catalog->frames.count; i++)
        free(writer->frames[i]);
    free(writer->frames);
}

/* Takes the value. */
static char *dump(json_t *value)
{
    char *text = xchecked(json_dumps(value, JSON_REAL_PRECISION(12)));
    json_decref(value);
    return text;
}

/* Takes an object that is not empty, and writes it without its closing brace. */
static void open_object(const struct writer *writer, json_t *object)
{
    char *text = dump(object);
    fwrite(text, 1, strlen(text) - 1, writer->view->out);
    free(text);
}

static void write_frames(struct writer *writer, uint32_t stack)
{
    const struct catalog *catalog = writer->view->naming->catalog;
    struct stack_view view = naming_view(writer->view->naming, stack);
    fputs(", \"frames\": [", writer->view->out);
    for (size_t i = 0; i < view.count; i++) {
        char **text = &writer->frames[view.frames[i]];
        if (!*text)
            *text = dump(json_of_frame(catalog, &catalog->frames.items[view.frames[i]]));
        fputs(i ? ", " : "", writer->view->out);
        fputs(*text, writer->view->out);
    }
    fputc(']', writer->view->out);
}

static void write_row(struct writer *writer, const struct rows *rows, const struct row *row)
{
    bool is_stack = rows->grouping == GROUP_NOTHING || rows->grouping == GROUP_BY_STACK;
    json_t *object = json_of_figures(&row->figures, writer->is_sampled);
    if (rows->before) {
        struct figures before = rows->before[row->number], after = figures_undo_change(&before, &row->figures);
        json_object_set_new(object, "before", json_of_figures(&before, writer->is_sampled));
        json_object_set_new(object, "after", json_of_figures(&after, writer->is_sampled));
    }
    if (!is_stack) {
        char *name = row_name(rows, row, writer->view->naming);
        json_object_set_new(object, "name", json_of_text(name));
        free(name);
    } else if (row->entry->map_flags) {
        json_object_set_new(object, "protection", json_integer(row->entry->protection));
        json_object_set_new(object, "flags", json_integer(row->entry->map_flags));
    }
    open_object(writer, object);
    if (is_stack)
        write_frames(writer, row->entry->stack);
    fputc('}', writer->view->out);
}

static bool has_changed(const struct figures *change)
{
    for (enum metric metric = 0; metric <= METRIC_GROWTH; metric++)
        if (change->of[metric])
            return true;
    return false;
}

/* Writes the first of the ranked rows, and releases them all. */
static void write_rows(struct writer *writer, const char *key, struct rows *rows, size_t count)
{
    fprintf(writer->view->out, ",\n\"%s\": [", key);
    for (size_t i = 0, written = 0; i < count && written < writer->view->top; i++) {
        if (rows->before && !has_changed(&rows->list.items[i].figures))
            continue;
        fputs(written++ ? ",\n" : "\n", writer->view->out);
        write_row(writer, rows, &rows->list.items[i]);
    }
    fputc(']', writer->view->out);
    rows_deinit(rows);
}

static void write_entries(struct writer *writer, const struct result *result, const struct result *before)
{
    const struct view *view = writer->view;
    enum ranking ranking = before ? RANK_LARGEST_CHANGE : view->rising_first ? RANK_RISING_FIRST : RANK_LARGEST;
    struct rows rows;
    rows_init(&rows, result, before, before ? GROUP_BY_STACK : GROUP_NOTHING, view->naming);
    rows_rank(&rows, view->metric, ranking);
    write_rows(writer, "stacks", &rows, rows.list.count);
    if (view->grouping != GROUP_BY_STACK) {
        rows_init(&rows, result, before, view->grouping, view->naming);
        rows_rank(&rows, view->metric, ranking);
        write_rows(writer, "groups", &rows, rows.list.count);
    }
}

void json_write_report(const struct view *view, const struct result *result)
{
    struct writer writer = writer_create(view, result, NULL);
    json_t *object = json_of_overview(result);
    json_object_update_new(object, json_of_distributions(result));

    open_object(&writer, object);
    write_entries(&writer, result, NULL);
    writer_finish(&writer);
}

void json_write_diff(const struct view *view, const struct result *before, const struct result *after)
{
    struct writer writer = writer_create(view, after, before);
    struct trace_facts facts[] = {result_facts(before), result_facts(after)};
    struct figures change = figures_change(&before->totals, &after->totals);
    open_object(&writer,
                json_pack("{sb so so so}", "complete", trace_is_complete(&facts[0]) && trace_is_complete(&facts[1]),
                          "totals", json_of_figures(&change, writer.is_sampled), "before", json_of_overview(before),
                          "after", json_of_overview(after)));
    write_entries(&writer, after, before);
    writer_finish(&writer);
}

static void write_limit(struct writer *writer, const struct verdict *verdict, const struct limit *limit)
{
    open_object(writer,
                json_pack("{ss sI sI sI sI ss ss?}", "metric", limit->name, "limit", (json_int_t)limit->most, "value",
                          (json_int_t)limit->value, "low", (json_int_t)limit->low, "high", (json_int_t)limit->high,
                          "verdict", outcome_names[limit->outcome], "doubt", limit->doubt));
    struct rows rows = {0};
    if (limit->outcome == OUTCOME_FAILED)
        rows_init(&rows, verdict->result, verdict->baseline, verdict->baseline ? GROUP_BY_STACK : GROUP_NOTHING,
                  writer->view->naming);
    write_rows(writer, "stacks", &rows, rows_rank_culprits(&rows, limit->metric));
    fputc('}', writer->view->out);
}

void json_write_verdict(const struct view *view, const struct verdict *verdict)
{
    struct writer writer = writer_create(view, verdict->result, verdict->baseline);
    json_t *object =
        json_pack("{ss sb}", "verdict", outcome_names[verdict->outcome], "passed", verdict->outcome == OUTCOME_PASSED);
    json_object_update_new(object, json_of_overview(verdict->result));
    json_object_set_new(object, "warnings", json_of_caveats(&verdict->caveats));
    json_object_set_new(object, "baseline", verdict->baseline ? json_of_overview(verdict->baseline) : json_null());
    open_object(&writer, object);
    fputs(",\n\"limits\": [", view->out);
    for (size_t i = 0; i < verdict->limits.count; i++) {
        fputs(i ? ",\n" : "\n", view->out);
        write_limit(&writer, verdict, &verdict->limits.items[i]);
    }
    fputc(']', view->out);
    writer_finish(&writer);
}
