/* The report and diff commands. */
#include "attach/cli/reading.h"
#include "attach/html/page.h"
#include "attach/output/json.h"
#include "attach/output/text.h"

#include <sys/param.h>

enum { ENOUGH_STACKS = 4096 };

static int write_page(struct reading *reading, const struct result *before)
{
    struct output_file *file = reading_create_output(reading, reading->arguments->html, COMPRESSION_NONE);
    if (!file)
        return STATUS_FAILED;
    struct view view = reading->view;
    view.out = output_file_stream(file);
    page_write(&view, &reading->result, before, &reading->options);
    return reading_close_output(file, true) ? STATUS_SUCCESS : STATUS_FAILED;
}

static int report(struct reading *reading)
{
    const struct arguments *arguments = reading->arguments;
    if (arguments->traces.count == 1 && reading->view.grouping == GROUP_BY_STACK && !arguments->html) {
        reading->result.enough_stacks = MAX(reading->view.top, ENOUGH_STACKS);
        reading->result.needed_metric = reading->view.metric;
    }
    reading->options.keep_series = reading->options.keep_spans = arguments->html;
    if (!reading_load(reading, arguments->traces.items, arguments->traces.count, &reading->result) ||
        !reading_has_window(&reading->result))
        return STATUS_FAILED;
    if (arguments->html)
        return write_page(reading, NULL);
    (arguments->json ? json_write_report : text_write_report)(&reading->view, &reading->result);
    return STATUS_SUCCESS;
}

static int diff(struct reading *reading)
{
    const char *const *paths = reading->arguments->traces.items;
    if (!reading_load(reading, &paths[0], 1, &reading->before) || !reading_has_window(&reading->before) ||
        !reading_load(reading, &paths[1], 1, &reading->result) || !reading_has_window(&reading->result))
        return STATUS_FAILED;
    if (reading->arguments->html)
        return write_page(reading, &reading->before);
    (reading->arguments->json ? json_write_diff : text_write_diff)(&reading->view, &reading->before, &reading->result);
    return STATUS_SUCCESS;
}

int command_report(const struct arguments *arguments)
{
    return reading_run(arguments, report);
}

int command_diff(const struct arguments *arguments)
{
    return reading_run(arguments, diff);
}
