#include "attach/analysis/caveats.h"

#include "attach/base/clock.h"
#include "attach/base/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MARKS_LISTED = 8, TRACES_NAMED = 8 };

char *caveat_about_window(const struct result *result, const struct recording *recording)
{
    if (recording->ambiguous_time)
        return xasprintf("'%s' is both a time and a mark's label: write mark:%s, or the time in another unit",
                         recording->ambiguous_time, recording->ambiguous_time);
    if (!recording->missing_mark)
        return NULL;
    char *text;
    size_t size;
    FILE *out = xchecked(open_memstream(&text, &size));
    fprintf(out, "there is no mark '%s'%s; ", recording->missing_mark,
            recording->window.has_opened && recording->window.start_ms ? " after the window's start" : "");
    fputs(recording->marks.count ? "the trace has" : "the trace has no marks", out);
    for (size_t i = 0; i < recording->marks.count && i < MARKS_LISTED; i++) {
        const char *label = catalog_string(result->catalog, recording->marks.items[i].label);
        fprintf(out, "%s '%.80s'", i ? "," : "", label ? label : "");
    }
    fputs(recording->marks.count > MARKS_LISTED ? " and more" : "", out);
    fclose(out);
    return text;
}

/* Takes the text, which may be NULL. */
static void add(caveat_list *caveats, const char *path, bool is_grave, char *text)
{
    if (text)
        ARRAY_PUSH(caveats, (struct caveat){path ? xasprintf("%s: %s", path, text) : xstrdup(text), is_grave});
    free(text);
}

static char *describe_end(const struct catalog *catalog, const struct trace_facts *facts)
{
    static const char *const endings[] = {
        [END_DIED] = "the process died while it was recorded",
        [END_EXEC] = "the recording ended when the process called exec",
        [END_LIMIT] = "the recording ended early, at a limit",
        [END_CUT] = "the trace is incomplete: it is cut off, or still being written",
    };
    const char *cause = catalog_string(catalog, facts->end_cause);
    if (facts->end_reason == END_CUT && facts->from_heaptrack && facts->kind == TRACE_RAW)
        return xstrdup("the trace may be incomplete: heaptrack does not mark the end of a raw trace");
    if (!endings[facts->end_reason])
        return NULL;
    return cause ? xasprintf("%s (%s)", endings[facts->end_reason], cause) : xstrdup(endings[facts->end_reason]);
}

static void add_recording(caveat_list *caveats, const struct result *result, const struct recording *recording,
                          const char *path)
{
    const struct trace_facts *facts = &recording->facts;
    add(caveats, path, true, describe_end(result->catalog, facts));
    if (facts->lost_events)
        add(caveats, path, true,
            xasprintf("the trace is incomplete: %s events were lost", units_count(facts->lost_events).text));
    if (facts->allocator_warning)
        add(caveats, path, true,
            xasprintf("part of the heap was not seen: %s", catalog_string(result->catalog, facts->allocator_warning)));
    if (facts->other_warning)
        add(caveats, path, false, xstrdup(catalog_string(result->catalog, facts->other_warning)));
    add(caveats, path, true, caveat_about_window(result, recording));
    if (!recording->window.has_opened && !recording->missing_mark)
        add(caveats, path, true,
            xasprintf("the window is empty; the trace lasts %s",
                      units_duration(facts->duration_ms * MILLISECOND).text));
}

static int compare_texts(const void *left, const void *right)
{
    return strcmp(((const struct caveat *)left)->text, ((const struct caveat *)right)->text);
}

/* A shell's children alone can give hundreds of traces that end alike. */
static void add_many_recordings(caveat_list *caveats, const struct result *result)
{
    caveat_list all = {0};
    for (size_t i = 0; i < result->recordings.count; i++)
        add_recording(&all, result, &result->recordings.items[i], NULL);
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, compare_texts);
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        while (end < all.count && compare_texts(&all.items[first], &all.items[end]) == 0)
            end++;
        add(caveats, NULL, all.items[first].is_grave,
            xasprintf("%zu of %zu traces: %s", end - first, result->recordings.count, all.items[first].text));
    }
    caveats_deinit(&all);
}

void caveats_collect(caveat_list *caveats, const struct result *result, bool name_traces)
{
    if (result->recordings.count > TRACES_NAMED)
        add_many_recordings(caveats, result);
    for (size_t i = 0; i < result->recordings.count && result->recordings.count <= TRACES_NAMED; i++) {
        const struct recording *recording = &result->recordings.items[i];
        add_recording(caveats, result, recording, name_traces || result->recordings.count > 1 ? recording->path : NULL);
    }
    const char *path = name_traces && result->recordings.count == 1 ? result->recordings.items[0].path : NULL;
    if (result->totals.of[METRIC_ALLOCATIONS] == 0)
        add(caveats, path, true,
            xstrdup(
                result->is_mappings
                    ? "no mapping was recorded in the window, or none passes the filters; recording needs --mmap too"
                    : "no allocation was recorded in the window, or none passes the filters"));
    if (figures_are_unsure(&result->totals))
        add(caveats, path, false,
            xasprintf("%s frees were missed, so stacks marked unsure may leak less than is shown",
                      units_count((uint64_t)result->totals.of[METRIC_MISSED_FREES]).text));
    if (result->sample_interval)
        add(caveats, path, false,
            xasprintf("figures are estimates from one sample per %s; errors hold 19 times out of 20",
                      units_size(result->sample_interval).text));
}

bool caveats_are_grave(const struct result *result)
{
    caveat_list caveats = {0};
    caveats_collect(&caveats, result, false);
    bool is_grave = false;
    for (size_t i = 0; i < caveats.count; i++)
        is_grave |= caveats.items[i].is_grave;
    caveats_deinit(&caveats);
    return is_grave;
}

void caveats_deinit(caveat_list *caveats)
{
    for (size_t i = 0; i < caveats->count; i++)
        free(caveats->items[i].text);
    free(caveats->items);
}
