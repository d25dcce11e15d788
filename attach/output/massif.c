/* The format of valgrind's massif: live bytes over time, with trees for the peak and the end. */
#include "attach/analysis/call_tree.h"
#include "attach/output/export.h"
#include "attach/output/terminal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

enum { MAX_DEPTH = 64, SMALLEST_SHARE = 1000 };

static void write_frame(const struct view *view, uint32_t number)
{
    const struct catalog *catalog = view->naming->catalog;
    const struct trace_frame *frame = &catalog->frames.items[number];
    char *name = naming_describe(view->naming, frame);
    terminal_print(view, STYLE_PLAIN, "0x%" PRIX64 ": %s", frame->offset, name);
    if (frame->file)
        terminal_print(view, STYLE_PLAIN, " (%s:%u)", catalog_string(catalog, frame->file), frame->line);
    else if (frame->module)
        terminal_print(view, STYLE_PLAIN, " (in %s)", catalog_string(catalog, frame->module));
    free(name);
}

static void write_branch(const struct view *view, const struct branch *tree, uint32_t at, int depth)
{
    size_t shown = 0, hidden = 0;
    int64_t rest = 0;
    uint32_t first_child = depth < MAX_DEPTH ? tree[at].first_child : 0;
    for (uint32_t child = first_child; child; child = tree[child].next_sibling) {
        if (tree[child].value >= tree[0].value / SMALLEST_SHARE) {
            shown++;
        } else {
            hidden++;
            rest += tree[child].value;
        }
    }
    fprintf(view->out, "%*sn%zu: %" PRId64 " ", depth, "", shown + (hidden > 0), tree[at].value);
    if (at)
        write_frame(view, tree[at].frame);
    else
        fputs("(heap allocation functions) malloc/new/new[], --alloc-fns, etc.", view->out);
    fputc('\n', view->out);
    for (uint32_t child = first_child; shown-- > 0; child = tree[child].next_sibling)
        write_branch(view, tree, child, depth + 1);
    if (hidden)
        fprintf(view->out, "%*sn0: %" PRId64 " in %zu places, all below massif's threshold (0.10%%)\n", depth + 1, "",
                rest, hidden);
}

static void start_snapshot(FILE *out, size_t *number, uint64_t ms, int64_t bytes, const char *tree)
{
    fprintf(out,
            "#-----------\nsnapshot=%zu\n#-----------\ntime=%" PRIu64 "\nmem_heap_B=%" PRId64
            "\nmem_heap_extra_B=0\nmem_stacks_B=0\nheap_tree=%s\n",
            (*number)++, ms, bytes, tree);
}

static void write_detailed(const struct view *view, const struct result *result, size_t *number, uint64_t ms,
                           enum metric metric)
{
    start_snapshot(view->out, number, ms, result->totals.of[metric], metric == METRIC_PEAK ? "peak" : "detailed");
    call_tree tree = call_tree_build(result, view->naming, metric, false);
    write_branch(view, tree.items, 0, 0);
    free(tree.items);
}

static bool finish(void *context, const struct view *view, const struct result *result, struct error *error)
{
    (void)context, (void)error;
    if (!result)
        return true;
    const struct recording *first = &result->recordings.items[0];
    const struct timeline *timeline = &result->timeline;
    const char *command = catalog_string(result->catalog, first->facts.command);
    fputs("desc: heapattach\ncmd: ", view->out);
    terminal_print(view, STYLE_PLAIN, "%s", command ? command : "unknown");
    fputs("\ntime_unit: ms\n", view->out);

    size_t number = 0, peak_bucket = (first->window.peak_ms - first->window.start_ms) / timeline->bucket_ms;
    for (size_t i = 0; i < timeline->count; i++) {
        uint64_t end_ms = first->window.start_ms + (i + 1) * timeline->bucket_ms;
        if (i == peak_bucket)
            write_detailed(view, result, &number, first->window.peak_ms, METRIC_PEAK);
        if (i + 1 < timeline->count)
            start_snapshot(view->out, &number, end_ms, timeline->moments[i].live, "empty");
        else
            write_detailed(view, result, &number, MAX(first->window.end_ms, end_ms - timeline->bucket_ms), METRIC_LIVE);
    }
    return true;
}

const struct export_format massif_format = {.name = "massif", .finish = finish};
