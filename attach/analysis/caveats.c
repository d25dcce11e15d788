#include "attach/analysis/caveats.h"

#include "attach/analysis/pools.h"
#include "attach/base/clock.h"
#include "attach/base/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MARKS_LISTED = 8,
    TRACES_NAMED = 8,
    ENDING_DELAY_MS = 1000, /* The recorder notices a process's end within this time. */
};

/* A child that ended before a mark was set has no such mark, and rightly no part in what follows it. */
static bool ended_before_mark(const struct result *result, const struct recording *recording)
{
    const struct trace_facts *facts = &recording->facts;
    for (size_t i = 0; i < result->recordings.count && facts->start_unix_ms && facts->end_reason <= END_EXEC; i++) {
        const struct recording *other = &result->recordings.items[i];
        for (size_t j = 0; j < other->marks.count && other->facts.start_unix_ms <= facts->start_unix_ms; j++) {
            const char *label = catalog_string(result->catalog, other->marks.items[j].label);
            uint64_t set_at = other->facts.start_unix_ms + other->marks.items[j].ms;
            if (label && strcmp(label, recording->missing_mark) == 0 &&
                facts->start_unix_ms + facts->duration_ms <= set_at + ENDING_DELAY_MS)
                return true;
        }
    }
    return false;
}

char *caveat_about_window(const struct result *result, const struct recording *recording)
{
    if (recording->ambiguous_time)
        return xasprintf("'%s' is both a time and a mark's label: write mark:%s, or the time in another unit",
                         recording->ambiguous_time, recording->ambiguous_time);
    if (!recording->missing_mark || ended_before_mark(result, recording))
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
static void add(caveat_list *caveats, const char *path, enum caveat_kind kind, char *text)
{
    if (text)
        ARRAY_PUSH(caveats, (struct caveat){path ? xasprintf("%s: %s", path, text) : xstrdup(text), kind,
                                            kind > CAVEAT_LOW_LEAK});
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

/* With --children, the new program has a trace of its own. */
static bool is_continued(const struct result *result, const struct recording *recording)
{
    const struct trace_facts *facts = &recording->facts;
    for (size_t i = 0; i < result->recordings.count && facts->end_reason == END_EXEC; i++) {
        const struct trace_facts *other = &result->recordings.items[i].facts;
        if (other->pid == facts->pid && other->start_unix_ms >= facts->start_unix_ms &&
            (other->start_unix_ms > facts->start_unix_ms || other->end_reason != END_EXEC))
            return true;
    }
    return false;
}

static enum caveat_kind judge_end(const struct result *result, const struct recording *recording)
{
    if (is_continued(result, recording) ||
        (recording->missing_mark && !recording->window.has_opened && ended_before_mark(result, recording)))
        return CAVEAT_NOTE;
    bool is_cut_short = recording->facts.end_reason > END_EXEC && !recording->window.has_closed;
    return is_cut_short ? CAVEAT_CUT_SHORT : CAVEAT_UNFINISHED;
}

static void add_recording(caveat_list *caveats, const struct result *result, const struct recording *recording,
                          const char *path)
{
    const struct trace_facts *facts = &recording->facts;
    const struct catalog *catalog = result->catalog;
    add(caveats, path, judge_end(result, recording), describe_end(catalog, facts));
    if (facts->lost_events)
        add(caveats, path, CAVEAT_MISSED_EVENTS,
            xasprintf("the trace is incomplete: %s events were lost", units_count(facts->lost_events).text));
    if (facts->warnings[WARNING_ALLOCATOR])
        add(caveats, path, CAVEAT_MISSED_EVENTS,
            xasprintf("part of the heap was not seen: %s",
                      catalog_string(catalog, facts->warnings[WARNING_ALLOCATOR])));
    const char *inlining = catalog_string(catalog, facts->warnings[WARNING_INLINING]);
    if (inlining && figures_are_unsure(&result->totals))
        add(caveats, path, CAVEAT_MISSED_EVENTS,
            xasprintf("missed frees show that part of the heap was not seen: %s", inlining));
    else if (inlining)
        add(caveats, path, CAVEAT_NOTE, xstrdup(inlining));
    if (facts->warnings[WARNING_DESCENDANTS])
        add(caveats, path, CAVEAT_UNFINISHED, xstrdup(catalog_string(catalog, facts->warnings[WARNING_DESCENDANTS])));
    for (enum warning_topic topic = WARNING_CHILDREN; topic < WARNING_TOPIC_COUNT; topic++)
        if (facts->warnings[topic])
            add(caveats, path, CAVEAT_NOTE, xstrdup(catalog_string(catalog, facts->warnings[topic])));
    if (recording->has_low_peak)
        add(caveats, path, CAVEAT_LOW_PEAK,
            xstrdup("the peak is a lower bound: a summary knows that of the whole heap, not of what a filter keeps"));
    if (recording->has_low_leak)
        add(caveats, path, CAVEAT_LOW_LEAK,
            xstrdup("leaked is a lower bound: heaptrack does not say whether a freed block is older than the window"));
    if (result->min_age_ms && facts->from_heaptrack && facts->kind != TRACE_RAW)
        add(caveats, path, CAVEAT_NOTE,
            xstrdup("--min-age may count too much as leaked: heaptrack does not say how old a freed block was"));
    add(caveats, path, CAVEAT_NO_WINDOW, caveat_about_window(result, recording));
    if (!recording->window.has_opened && !recording->missing_mark)
        add(caveats, path, CAVEAT_NO_WINDOW,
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
        add(caveats, NULL, all.items[first].kind,
            xasprintf("%zu of %zu traces: %s", end - first, result->recordings.count, all.items[first].text));
    }
    caveats_deinit(&all);
}

/* An amount of memory, or 0 if noise or the sampling error can account for it. */
static int64_t notable_bytes(const struct result *result, int64_t unexplained)
{
    /* Twice the margin, or one sound recording in 40 would be warned of. */
    int64_t error = 2 * figures_error(&result->totals, METRIC_GROWTH);
    return unexplained > error ? memory_account_beyond_noise(&result->memory, unexplained) : 0;
}

static const char *advise_on_unexplained(const struct result *result)
{
    for (size_t i = 0; i < result->recordings.count; i++)
        if (result->recordings.items[i].facts.warnings[WARNING_ALLOCATOR])
            return "it may lie in the part of the heap that was not seen";
    if (result->has_doubtful_growth)
        return "stacks that a filter or a suppression hides may hold it, but some of their frees were missed";
    uint32_t unused;
    if (index_find(&result->catalog->string_index, key_of_text("_PyEval_EvalFrameDefault"), &unused))
        return "Python keeps its small objects apart unless it is started with PYTHONMALLOC=malloc; if it was, record "
               "again with --mmap to see who maps memory";
    if (result->is_mappings)
        return "look at what is not recorded: sbrk, static data, and mappings that grow in use";
    if (result_facts(result).has_mappings)
        return "`report --mmap` shows who mapped memory";
    return "record again with --mmap to see who maps memory, and with --hook-alloc if that is a pool";
}

static void add_other_growth(caveat_list *caveats, const struct result *result, const char *path)
{
    const struct memory_account *memory = &result->memory;
    if (notable_bytes(result, memory->unexplained))
        add(caveats, path, CAVEAT_OTHER_GROWTH,
            xasprintf("%s of the process's growth is unexplained, and may be a leak that the trace does not show; %s",
                      units_size((uint64_t)memory->unexplained).text, advise_on_unexplained(result)));
    if (notable_bytes(result, memory->inferred_kept))
        add(caveats, path, CAVEAT_NOTE,
            xasprintf("%s of the process's growth fits memory that the allocator keeps, but that was not measured; "
                      "`check --max-rss-growth` bounds all growth",
                      units_size((uint64_t)memory->inferred_kept).text));
    if (memory_account_beyond_noise(memory, memory->children))
        add(caveats, path, CAVEAT_OTHER_GROWTH,
            xasprintf("child processes that were not recorded grew by up to %s; record again with --children",
                      units_size((uint64_t)memory->children).text));
}

static const char *describe_emptiness(const struct result *result)
{
    if (!result->is_mappings)
        return "no allocation was recorded in the window, or none passes the filters";
    if (result_facts(result).has_mappings)
        return "the program made no mapping in the window, or none passes the filters; those of the loader and the "
               "allocator are not recorded";
    return "no mapping was recorded in the window, or none passes the filters; recording needs --mmap too";
}

static bool has_old_enough_blocks(const struct result *result)
{
    for (size_t i = 0; i < result->recordings.count; i++) {
        const struct recording *recording = &result->recordings.items[i];
        const struct window *window = &recording->window;
        if (recording->has_allocations && window->first_allocation_ms + result->min_age_ms <= window->end_ms)
            return true;
    }
    return false;
}

static void add_pools(caveat_list *caveats, const struct result *result, const char *path)
{
    pool_notes notes = {0};
    pools_describe(result, &notes);
    for (size_t i = 0; i < notes.count; i++)
        add(caveats, path, CAVEAT_NOTE, notes.items[i]);
    free(notes.items);
}

void caveats_collect(caveat_list *caveats, const struct result *result, bool name_traces)
{
    const char *path = name_traces && result->recordings.count == 1 ? result->recordings.items[0].path : NULL;
    add_other_growth(caveats, result, path);
    if (result->recordings.count > TRACES_NAMED)
        add_many_recordings(caveats, result);
    for (size_t i = 0; i < result->recordings.count && result->recordings.count <= TRACES_NAMED; i++) {
        const struct recording *recording = &result->recordings.items[i];
        add_recording(caveats, result, recording, name_traces || result->recordings.count > 1 ? recording->path : NULL);
    }
    if (result->totals.of[METRIC_ALLOCATIONS] == 0)
        add(caveats, path, CAVEAT_NO_ALLOCATIONS, xstrdup(describe_emptiness(result)));
    else if (result->min_age_ms && !has_old_enough_blocks(result))
        add(caveats, path, CAVEAT_TOO_YOUNG,
            xasprintf("no block can count as leaked, since none was allocated %s before the window's end; record for "
                      "longer, or lower --min-age",
                      units_duration(result->min_age_ms * MILLISECOND).text));
    if (figures_are_unsure(&result->totals))
        add(caveats, path, CAVEAT_NOTE,
            xasprintf("%s %s missed, so stacks marked unsure may leak less than is shown",
                      units_count((uint64_t)result->totals.of[METRIC_MISSED_FREES]).text,
                      result->totals.of[METRIC_MISSED_FREES] == 1 ? "free was" : "frees were"));
    if (result->sample_interval)
        add(caveats, path, CAVEAT_NOTE,
            xasprintf("figures are estimates from one sample per %s; errors hold 19 times out of 20",
                      units_size(result->sample_interval).text));
    add_pools(caveats, result, path);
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
