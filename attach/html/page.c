#include "attach/html/page.h"

#include "attach/base/embedded.h"
#include "attach/base/units.h"
#include "attach/html/entries.h"
#include "attach/output/json_values.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

EMBEDDED_FILE(page_html);
EMBEDDED_FILE(page_css);
EMBEDDED_FILE(d3_min_js);
EMBEDDED_FILE(format_js);
EMBEDDED_FILE(model_js);
EMBEDDED_FILE(summary_js);
EMBEDDED_FILE(timeline_js);
EMBEDDED_FILE(flame_js);
EMBEDDED_FILE(sites_js);
EMBEDDED_FILE(distributions_js);
EMBEDDED_FILE(main_js);

/* The page's code takes about 300 kB of the 5 MB that it may have. */
enum { DATA_BUDGET = 4400 * 1000, LEAST_ENTRIES_BUDGET = 1000 * 1000 };
enum { MOST_THREADS = 100, MOST_MARKS = 1000 };

static void add_filters(json_t *filters, const char *label, struct text_list values)
{
    for (size_t i = 0; i < values.count; i++)
        json_array_append_new(filters, json_pack("[so]", label, json_of_text(values.items[i])));
}

/* The busiest threads, and one that sums the others. */
static json_t *json_of_threads(const struct result *result)
{
    json_t *threads = json_array();
    struct figures others = {0};
    struct rows rows;
    rows_init(&rows, result, NULL, GROUP_BY_THREAD, NULL);
    rows_rank(&rows, METRIC_ALLOCATIONS, RANK_LARGEST);
    for (size_t i = MOST_THREADS; i < rows.list.count; i++)
        figures_add(&others, &rows.list.items[i].figures);
    for (size_t i = 0; i < rows.list.count && i <= MOST_THREADS; i++) {
        const struct row *row = &rows.list.items[i];
        json_t *thread = json_of_figures(i < MOST_THREADS ? &row->figures : &others, false);
        json_object_set_new(thread, "name",
                            i < MOST_THREADS ? json_of_text(catalog_string(result->catalog, row->thread))
                                             : json_sprintf("(%s others)", units_count(rows.list.count - i).text));
        json_array_append_new(threads, thread);
    }
    rows_deinit(&rows);
    return threads;
}

/* Keeps an even spread of each trace's marks. */
static void thin_out_marks(json_t *traces)
{
    size_t most = MAX(MOST_MARKS / json_array_size(traces), 1);
    for (size_t i = 0; i < json_array_size(traces); i++) {
        json_t *trace = json_array_get(traces, i), *marks = json_object_get(trace, "marks"), *kept = json_array();
        size_t count = json_array_size(marks), kept_count = MIN(count, most);
        for (size_t j = 0; j < kept_count; j++)
            json_array_append(kept, json_array_get(marks, j * count / kept_count));
        json_object_set_new(trace, "mark_count", json_integer((json_int_t)count));
        json_object_set_new(trace, "marks", kept);
    }
}

static json_t *json_of_result(const struct result *result)
{
    if (!result)
        return json_null();
    json_t *object = json_of_overview(result);
    json_object_update_new(object, json_of_distributions(result));
    json_object_set_new(object, "threads", json_of_threads(result));
    thin_out_marks(json_object_get(object, "traces"));
    json_object_set_new(object, "bucket_ms", json_integer((json_int_t)result->timeline.bucket_ms));
    json_object_set_new(object, "recorded_growth", json_integer(result->recorded_growth));
    json_object_set_new(object, "is_doubtful", json_boolean(caveats_are_grave(result)));
    return object;
}

static char *dump_overview(const struct view *view, const struct result *result, const struct result *before,
                           const struct analysis_options *options)
{
    json_t *keys = json_array(), *trends = json_array(), *filters = json_array();
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
        json_array_append_new(keys, json_string(metrics[metric].key));
    for (size_t i = 0; i < LENGTH_OF(trend_names); i++)
        json_array_append_new(trends, json_string(trend_names[i]));
    add_filters(filters, "thread", options->threads);
    add_filters(filters, "match", options->matches);
    json_t *object = json_pack("{ss ss so so so sI sb so so}", "version", HEAPATTACH_VERSION, "metric",
                               metrics[view->metric].key, "keys", keys, "trends", trends, "filters", filters,
                               "min_age_ms", (json_int_t)options->min_age_ms, "is_mappings", result->is_mappings,
                               "result", json_of_result(result), "before", json_of_result(before));
    struct figures totals = before ? figures_change(&before->totals, &result->totals) : result->totals;
    json_object_set_new(object, "totals", json_of_figures(&totals, totals.sample_interval != 0));
    char *text = xchecked(json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(12)));
    json_decref(object);
    return text;
}

/* Takes the JSON, in which "<" occurs only inside strings. Left as it is, one could end the element. */
static void write_data(FILE *out, const char *id, char *json)
{
    fprintf(out, "<script type=\"application/json\" id=\"%s\">", id);
    for (const char *at = json; *at;) {
        at += fwrite(at, 1, strcspn(at, "<"), out);
        if (ferror(out))
            break;
        for (; *at == '<'; at++)
            fputs("\\u003c", out);
    }
    fputs("</script>\n", out);
    free(json);
}

void page_write(const struct view *view, const struct result *result, const struct result *before,
                const struct analysis_options *options)
{
    static const char *const scripts[] = {d3_min_js, format_js, model_js,         summary_js, timeline_js,
                                          flame_js,  sites_js,  distributions_js, main_js};
    const char *head_end = strstr(page_html, "</head>"), *body_end = strstr(page_html, "</body>");
    fprintf(view->out, "%.*s<style>\n%s</style>\n%.*s", (int)(head_end - page_html), page_html, page_css,
            (int)(body_end - head_end), head_end);

    char *overview = dump_overview(view, result, before, options);
    size_t budget = DATA_BUDGET - MIN(strlen(overview), DATA_BUDGET - LEAST_ENTRIES_BUDGET);
    write_data(view->out, "overview-data", overview);
    write_data(view->out, "entries-data", entries_dump(view->naming, result, before, budget));
    for (size_t i = 0; i < LENGTH_OF(scripts); i++)
        fprintf(view->out, "<script>\n%s\n</script>\n", scripts[i]);
    fputs(body_end, view->out);
}
