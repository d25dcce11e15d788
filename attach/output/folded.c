/* Folded stacks, for flame graphs: "outer;inner VALUE". */
#include "attach/base/text.h"
#include "attach/output/export.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A frame without a function is its module, as perf writes it. */
static char *name_frame(struct naming *naming, const struct trace_frame *frame)
{
    const char *module = catalog_string(naming->catalog, frame->module);
    char *name = frame->function ? xstrdup(naming_function(naming, frame))
                                 : xasprintf("[%s]", module ? basename(module) : "unknown");
    char *printable = text_printable(name);
    for (char *separator = printable; (separator = strchr(separator, ';'));)
        *separator = ':';
    free(name);
    return printable;
}

static bool finish(void *context, const struct view *view, const struct result *result, struct error *error)
{
    (void)context, (void)error;
    if (!result)
        return true;
    const struct catalog *catalog = result->catalog;
    char **names = xcalloc(catalog->frames.count, sizeof(char *));
    struct rows rows;
    rows_init(&rows, result, NULL, GROUP_BY_NAMES, view->naming);
    for (size_t i = 0, count = rows_rank_culprits(&rows, view->metric); i < count; i++) {
        struct stack_view stack = naming_view(view->naming, rows.list.items[i].entry->stack);
        for (size_t at = stack.outer; at-- > stack.own;) {
            char **name = &names[stack.frames[at]];
            *name = *name ? *name : name_frame(view->naming, &catalog->frames.items[stack.frames[at]]);
            fputs_unlocked(*name, view->out);
            fputs_unlocked(at > stack.own ? ";" : "", view->out);
        }
        fprintf(view->out, "%s %" PRId64 "\n", stack.count ? "" : "[unknown]",
                rows.list.items[i].figures.of[view->metric]);
    }
    rows_deinit(&rows);
    for (size_t i = 0; i < catalog->frames.count; i++)
        free(names[i]);
    free(names);
    return true;
}

const struct export_format folded_format = {.name = "folded", .finish = finish};
