#include "attach/output/json_values.h"

#include "attach/base/text.h"
#include "attach/output/view.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define INTEGER(value) ((json_int_t)(value))

json_t *json_of_text(const char *text)
{
    if (!text)
        return json_null();
    char *valid = text_valid_utf8(text);
    json_t *string = json_string(valid);
    free(valid);
    return string;
}

static json_t *json_of_string(const struct catalog *catalog, uint32_t string)
{
    return json_of_text(catalog_string(catalog, string));
}

static json_t *integer_or_null(uint64_t value)
{
    return value ? json_integer(INTEGER(value)) : json_null();
}

json_t *json_of_figures(const struct figures *figures, bool is_sampled)
{
    json_t *object = json_object(), *errors = is_sampled ? json_object() : NULL;
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        json_object_set_new_nocheck(object, metrics[metric].key, json_integer(figures->of[metric]));
        if (errors)
            json_object_set_new_nocheck(errors, metrics[metric].key, json_integer(figures_error(figures, metric)));
    }
    json_object_set_new_nocheck(object, "trend", json_string(trend_names[figures->trend]));
    json_object_set_new_nocheck(object, "rate_bytes_per_second", json_real(round((double)figures->rate * 1000) / 1000));
    json_object_set_new_nocheck(object, "unsure", json_boolean(figures_are_unsure(figures)));
    if (errors)
        json_object_set_new_nocheck(object, "error", errors);
    return object;
}

json_t *json_of_frame(const struct catalog *catalog, const struct trace_frame *frame)
{
    json_t *object = json_pack("{so so so so}", "function", json_of_string(catalog, frame->function), "file",
                               json_of_string(catalog, frame->file), "line", integer_or_null(frame->line), "module",
                               json_of_string(catalog, frame->module));
    if (!frame->function)
        json_object_set_new(object, "offset", json_sprintf("0x%" PRIx64, frame->offset));
    return object;
}

json_t *json_of_caveats(const caveat_list *caveats)
{
    json_t *array = json_array();
    for (size_t i = 0; i < caveats->count; i++)
        json_array_append_new(array, json_of_text(caveats->items[i].text));
    return array;
}

static json_t *json_of_completeness(const struct trace_facts *facts)
{
    return json_pack("{sb ss sI sI sI}", "complete", trace_is_complete(facts), "end_reason",
                     end_reason_names[facts->end_reason], "lost_events", INTEGER(facts->lost_events), "earlier_frees",
                     INTEGER(facts->earlier_frees), "duration_ms", INTEGER(facts->duration_ms));
}

static json_t *json_of_recording(const struct catalog *catalog, const struct recording *recording)
{
    const struct trace_facts *facts = &recording->facts;
    const struct window *window = &recording->window;
    json_t *marks = json_array();
    for (size_t i = 0; i < recording->marks.count; i++) {
        const struct mark *mark = &recording->marks.items[i];
        json_array_append_new(
            marks, json_pack("{so sI}", "label", json_of_string(catalog, mark->label), "ms", INTEGER(mark->ms)));
    }
    json_t *object = json_of_completeness(facts);
    json_object_set_new(object, "path", json_of_text(recording->path));
    json_object_set_new(object, "kind", json_string(trace_kind_names[facts->kind]));
    json_object_set_new(object, "pid", integer_or_null(facts->pid));
    json_object_set_new(object, "name", json_of_string(catalog, facts->name));
    json_object_set_new(object, "command", json_of_string(catalog, facts->command));
    json_object_set_new(object, "attached", json_boolean(facts->attached));
    json_object_set_new(object, "start_unix_ms", integer_or_null(facts->start_unix_ms));
    json_object_set_new(object, "end_cause", json_of_string(catalog, facts->end_cause));
    json_object_set_new(object, "unseen_allocator", json_of_string(catalog, facts->warnings[WARNING_ALLOCATOR]));
    json_object_set_new(object, "window",
                        json_pack("{sI sI sI}", "start_ms", INTEGER(window->start_ms), "end_ms",
                                  INTEGER(window->end_ms), "peak_ms", INTEGER(window->peak_ms)));
    json_object_set_new(object, "marks", marks);
    return object;
}

static json_t *json_of_resident(const struct result *result)
{
    int64_t start, end;
    if (!result_resident(result, &start, &end))
        return json_null();
    json_t *object =
        json_pack("{sI sI so}", "start_bytes", INTEGER(start), "end_bytes", INTEGER(end), "explained",
                  end > start ? json_real(result_resident_share(result->recorded_growth, end - start)) : json_null());
    const struct memory_account *memory = &result->memory;
    const struct {
        const char *key;
        int64_t bytes;
    } parts[] = {{"anonymous_growth_bytes", memory->rise},
                 {"heap_bytes", memory->heap},
                 {"allocator_kept_bytes", memory->kept},
                 {"unexplained_bytes", memory->unexplained},
                 {"children_bytes", memory->children}};
    for (size_t i = 0; i < LENGTH_OF(parts); i++)
        json_object_set_new(object, parts[i].key,
                            result_has_account(result) ? json_integer(parts[i].bytes) : json_null());
    return object;
}

static json_t *json_of_suppressions(const struct result *result)
{
    json_t *array = json_array();
    for (size_t i = 0; i < result->suppressions.count; i++) {
        const struct suppression *item = &result->suppressions.items[i];
        json_array_append_new(
            array, json_pack("{so sb sb sI sI}", "pattern", json_of_string(result->catalog, item->pattern),
                             "from_trace", item->is_from_trace, "matched", item->has_matched, "leaked_allocations",
                             INTEGER(item->leaked_allocations), "leaked_bytes", INTEGER(item->leaked_bytes)));
    }
    return array;
}

json_t *json_of_overview(const struct result *result)
{
    struct trace_facts facts = result_facts(result);
    caveat_list caveats = {0};
    caveats_collect(&caveats, result, false);
    json_t *object = json_of_completeness(&facts), *traces = json_array();
    for (size_t i = 0; i < result->recordings.count; i++)
        json_array_append_new(traces, json_of_recording(result->catalog, &result->recordings.items[i]));
    json_object_set_new(object, "missed_frees", json_integer(result->totals.of[METRIC_MISSED_FREES]));
    json_object_set_new(object, "sample_interval", integer_or_null(result->sample_interval));
    json_object_set_new(object, "warnings", json_of_caveats(&caveats));
    json_object_set_new(object, "totals", json_of_figures(&result->totals, result->sample_interval != 0));
    json_object_set_new(object, "rss", json_of_resident(result));
    json_object_set_new(object, "suppressions", json_of_suppressions(result));
    json_object_set_new(object, "traces", traces);
    caveats_deinit(&caveats);
    return object;
}

static json_t *json_of_timeline(const struct timeline *timeline)
{
    json_t *array = json_array();
    for (size_t i = 0; i < timeline->count; i++) {
        const struct moment *moment = &timeline->moments[i];
        json_array_append_new(array,
                              json_pack("{sI sI sI sI sI so}", "ms", INTEGER(i * timeline->bucket_ms), "live_bytes",
                                        INTEGER(moment->live), "peak_bytes", INTEGER(moment->peak), "allocations",
                                        INTEGER(moment->allocations), "allocated_bytes", INTEGER(moment->bytes),
                                        "rss_bytes", integer_or_null((uint64_t)moment->resident)));
    }
    return array;
}

static json_t *json_of_pages(const struct page_density *pages)
{
    if (!pages->pages)
        return json_null();
    return json_pack("{sI sI sI s[IIII]}", "count", INTEGER(pages->pages), "bytes", INTEGER(pages->page_bytes),
                     "used_bytes", INTEGER(pages->used_bytes), "by_quarters_full", INTEGER(pages->by_fill[0]),
                     INTEGER(pages->by_fill[1]), INTEGER(pages->by_fill[2]), INTEGER(pages->by_fill[3]));
}

json_t *json_of_distributions(const struct result *result)
{
    json_t *threads = json_array(), *sizes = json_array();
    json_t *lifetimes = result->has_lifetimes ? json_array() : json_null();
    for (size_t i = 0; i < result->threads.count; i++) {
        json_t *thread = json_of_figures(&result->threads.items[i].figures, result->sample_interval != 0);
        json_object_set_new(thread, "name", json_of_string(result->catalog, result->threads.items[i].name));
        json_array_append_new(threads, thread);
    }
    for (size_t i = 0; i < HISTOGRAM_CLASSES; i++) {
        const struct size_class *size = &result->histograms.sizes[i];
        int64_t frees = result->histograms.lifetimes[i];
        if (size->allocations)
            json_array_append_new(sizes,
                                  json_pack("{sI sI sI}", "max_bytes", INTEGER(1) << i, "allocations",
                                            INTEGER(size->allocations), "allocated_bytes", INTEGER(size->bytes)));
        if (frees && result->has_lifetimes)
            json_array_append_new(lifetimes, json_pack("{sI sI}", "max_ms", INTEGER(1) << i, "frees", INTEGER(frees)));
    }
    return json_pack("{so so sb so so so}", "threads", threads, "sizes", sizes, "sizes_are_means",
                     result_has_mean_sizes(result), "lifetimes", lifetimes, "pages", json_of_pages(&result->pages),
                     "timeline", json_of_timeline(&result->timeline));
}
