/* The report and diff commands. */
#include "attach/cli/reading.h"
#include "attach/output/json.h"
#include "attach/output/text.h"

#include <sys/param.h>

enum { ENOUGH_STACKS = 4096 };

static int report(struct reading *reading)
{
    const struct arguments *arguments = reading->arguments;
    if (arguments->traces.count == 1 && reading->view.grouping == GROUP_BY_STACK && !arguments->html) {
        reading->result.enough_stacks = MAX(reading->view.top, ENOUGH_STACKS);
        reading->result.needed_metric = reading->view.metric;
    }
    if (!reading_load(reading, arguments->traces.items, arguments->traces.count, &reading->result) ||
        !reading_has_window(&reading->result))
        return STATUS_FAILED;
    (arguments->json ? json_write_report : text_write_report)(&reading->view, &reading->result);
    return STATUS_SUCCESS;
}

static int diff(struct reading *reading)
{
    const char *const *paths = reading->arguments->traces.items;
    if (!reading_load(reading, &paths[0], 1, &reading->before) || !reading_has_window(&reading->before) ||
        !reading_load(reading, &paths[1], 1, &reading->result) || !reading_has_window(&reading->result))
        return STATUS_FAILED;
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
