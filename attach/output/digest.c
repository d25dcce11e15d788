#include "attach/output/digest.h"

#include "attach/output/export.h"
#include "attach/output/file.h"
#include "attach/output/text.h"

#include <stdlib.h>

enum { FRAMES_SHOWN = 3 };

struct digest {
    struct catalog catalog;
    struct naming naming;
    struct analysis *analysis;
};

struct digest *digest_create(void)
{
    struct digest *digest = xcalloc(1, sizeof *digest);
    catalog_init(&digest->catalog);
    digest->naming = (struct naming){.catalog = &digest->catalog, .fold = true};
    digest->analysis = analysis_create(&digest->catalog, &(struct analysis_options){0});
    return digest;
}

void digest_destroy(struct digest *digest)
{
    analysis_destroy(digest->analysis);
    naming_deinit(&digest->naming);
    catalog_deinit(&digest->catalog);
    free(digest);
}

bool digest_feed(struct digest *digest, const char *text, size_t size, struct error *error)
{
    return reader_feed(analysis_reader(digest->analysis), text, size, error);
}

static struct view take_snapshot(struct digest *digest, struct result *result, FILE *stream)
{
    struct error never; /* Only the sums of several traces can fail. */
    result_init(result, &digest->catalog);
    result_add(result, digest->analysis, "", &never);
    return (struct view){.out = stream, .naming = &digest->naming, .metric = METRIC_LEAKED, .frames = FRAMES_SHOWN};
}

void digest_print_leaks(struct digest *digest, FILE *stream, uint64_t peak_bytes, size_t top, bool color)
{
    struct result result;
    struct view view = take_snapshot(digest, &result, stream);
    /* Totals that arrive in one batch have no history to judge growth by. */
    for (size_t i = 0; i < result.stacks.count; i++)
        result.stacks.items[i].figures.trend = TREND_UNKNOWN;
    result.totals.of[METRIC_PEAK] = (int64_t)peak_bytes;
    view.top = top;
    view.color = color;
    text_write_summary(&view, &result);
    result_deinit(&result);
}

bool digest_write_pprof(struct digest *digest, const char *path, struct error *error)
{
    struct output_file *file = output_file_create(path, COMPRESSION_GZIP, error);
    if (!file)
        return false;
    struct result result;
    struct view view = take_snapshot(digest, &result, output_file_stream(file));
    pprof_format.finish(NULL, &view, &result, error);
    result_deinit(&result);
    return output_file_commit(file, error);
}
