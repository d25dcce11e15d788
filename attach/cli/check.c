/* The check command. */
#include "attach/cli/reading.h"
#include "attach/output/json.h"
#include "attach/output/junit.h"
#include "attach/output/text.h"

static int judge(struct reading *reading, struct output_file *junit)
{
    static const int statuses[] = {
        [OUTCOME_PASSED] = STATUS_SUCCESS,
        [OUTCOME_UNDECIDED] = STATUS_NO_VERDICT,
        [OUTCOME_FAILED] = STATUS_LIMIT_EXCEEDED,
    };
    const struct arguments *arguments = reading->arguments;
    const uint64_t limits[LIMIT_KIND_COUNT] = {
        [LIMIT_GROWTH] = arguments->max_growth,
        [LIMIT_LEAKED] = arguments->max_leaked,
        [LIMIT_PEAK] = arguments->max_peak,
        [LIMIT_ALLOCATIONS] = arguments->max_allocations,
        [LIMIT_RSS_GROWTH] = arguments->max_rss_growth,
    };
    struct verdict verdict;
    verdict_init(&verdict, &reading->result, arguments->baseline ? &reading->before : NULL, arguments->heap_only);
    for (enum limit_kind kind = 0; kind < LIMIT_KIND_COUNT; kind++)
        if (limits[kind] != NO_LIMIT)
            verdict_add_limit(&verdict, kind, (int64_t)limits[kind]);
    (arguments->json ? json_write_verdict : text_write_verdict)(&reading->view, &verdict);
    if (junit) {
        struct view view = reading->view;
        view.out = output_file_stream(junit);
        junit_write(&view, &verdict);
    }
    int status = statuses[verdict.outcome];
    verdict_deinit(&verdict);
    return status;
}

static int check(struct reading *reading)
{
    const struct arguments *arguments = reading->arguments;
    struct output_file *junit = NULL;
    if (arguments->junit && !(junit = reading_create_output(reading, arguments->junit, COMPRESSION_NONE)))
        return STATUS_FAILED;
    int status = STATUS_FAILED;
    if (reading_load(reading, &arguments->baseline, arguments->baseline != NULL, &reading->before) &&
        reading_load(reading, arguments->traces.items, arguments->traces.count, &reading->result))
        status = judge(reading, junit);
    return !junit || reading_close_output(junit, status != STATUS_FAILED) ? status : STATUS_FAILED;
}

int command_check(const struct arguments *arguments)
{
    return reading_run(arguments, check);
}
