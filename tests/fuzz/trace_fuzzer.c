/* Reads any bytes as a trace, and makes the outputs of what was accepted. The length picks the options. */
#include "attach/output/export.h"
#include "attach/output/json.h"
#include "attach/output/junit.h"
#include "attach/output/text.h"

#include <stdlib.h>

static void write_outputs(struct view *view, const struct result *result)
{
    struct error error;
    struct verdict verdict;
    verdict_init(&verdict, result, view->color ? result : NULL, false);
    for (enum limit_kind kind = 0; kind < LIMIT_KIND_COUNT; kind++)
        verdict_add_limit(&verdict, kind, 0);
    text_write_report(view, result);
    text_write_diff(view, result, result);
    text_write_verdict(view, &verdict);
    json_write_report(view, result);
    json_write_verdict(view, &verdict);
    junit_write(view, &verdict);
    pprof_format.finish(NULL, view, result, &error);
    folded_format.finish(NULL, view, result, &error);
    massif_format.finish(NULL, view, result, &error);
    verdict_deinit(&verdict);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const choices[] = {"leaked", "peak", "allocations", "bytes", "temporary", "growth"};
    uint64_t bits = hash_combine(0, size);
    struct catalog catalog;
    struct result result;
    struct error error;
    catalog_init(&catalog);
    result_init(&result, &catalog);
    struct naming naming = {.catalog = &catalog, .fold = bits & 1};
    struct view view = {
        .out = xchecked(fopen("/dev/null", "w")),
        .naming = &naming,
        .metric = metric_find(choices[size % LENGTH_OF(choices)]),
        .rising_first = bits & 2,
        .grouping = bits & 4 ? GROUP_BY_STACK : GROUP_BY_FUNCTION + size % 3,
        .tree = bits & 8 ? TREE_NONE : TREE_TOP_DOWN,
        .top = 3,
        .frames = 3,
        .color = bits & 16,
        .histogram = true,
        .timeline = bits & 32,
    };
    struct analysis_options options = {
        .since = boundary_parse(bits & 64    ? NULL
                                : bits & 128 ? "warm"
                                             : "15ms"),
        .until = boundary_parse(bits & 768 ? NULL : "2s"),
        .min_age_ms = bits & 1024 ? 20 : 0,
        .mappings = !(bits & 6144),
        .keep_series = bits & 8192,
    };
    events_format.start(&view, &options.observer, &error);
    struct analysis *analysis = analysis_create(&catalog, &options);
    struct reader *reader = analysis_reader(analysis);
    /* A snapshot halfway is what following a live trace does, and adding both tries the merging. */
    if (reader_feed(reader, (const char *)data, size / 2, &error) && result_add(&result, analysis, "half", &error) &&
        reader_feed(reader, (const char *)data + size / 2, size - size / 2, &error) &&
        reader_finish(reader, false, &error) && result_add(&result, analysis, "whole", &error))
        write_outputs(&view, &result);

    events_format.finish(options.observer.context, &view, NULL, &error);
    fclose(view.out);
    analysis_destroy(analysis);
    result_deinit(&result);
    naming_deinit(&naming);
    catalog_deinit(&catalog);
    return 0;
}
