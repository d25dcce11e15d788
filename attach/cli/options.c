#include "attach/cli/options.h"

#include "attach/base/units.h"

#include <stdlib.h>
#include <strings.h>

#define FIELD(name) .field = offsetof(struct arguments, name)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

enum {
    WRITERS = COMMAND_ATTACH | COMMAND_RUN,
    ATTACHERS = COMMAND_ATTACH | COMMAND_TOP,
    RECORDERS = WRITERS | ATTACHERS,
    REPORTS = COMMAND_REPORT | COMMAND_DIFF,
    READERS = REPORTS | COMMAND_CHECK | COMMAND_EXPORT,
    ALL = (COMMAND_EXPORT << 1) - 1,
};

const struct option_spec options[] = {
    {"detach", NULL, OPTION_COMMAND, .commands = COMMAND_DETACH, "Stop recording"},
    {"mark", "LABEL", OPTION_TEXT, FIELD(mark), COMMAND_MARK, "Name this moment, for --since and --until"},
    {"status", NULL, OPTION_COMMAND, .commands = COMMAND_STATUS, "Show the running recordings"},
    {"dry-run", NULL, OPTION_COMMAND, .commands = COMMAND_DRY_RUN, "Inspect the process without attaching"},

    {"output", "FILE", OPTION_TEXT, FIELD(output), RECORDERS,
     "Write the trace here, not to heapattach.NAME.PID.zst; %p is the pid, - standard output", .letter = 'o'},
    {"duration", "TIME", OPTION_TIME, FIELD(duration), WRITERS, "Stay in the foreground and stop recording after TIME",
     .letter = 'd', .least = "1ms"},
    {"foreground", NULL, OPTION_FLAG, FIELD(foreground), COMMAND_ATTACH,
     "Stay until Ctrl-C, --detach or the process's exit", .letter = 'f'},
    {"until-exit", "PID", OPTION_COUNT, FIELD(until_exit), COMMAND_ATTACH, "Also detach when that process ends",
     .least = "1", .most = "2147483647"},
    {"timeout", "TIME", OPTION_TIME, FIELD(timeout), ATTACHERS | COMMAND_DETACH, "How long to look for a safe point",
     .preset = "10s", .least = "1ms"},
    {"children", NULL, OPTION_FLAG, FIELD(children), WRITERS,
     "Also record present and future descendants, one trace each"},
    {"mmap", NULL, OPTION_FLAG, FIELD(mmap), WRITERS | COMMAND_DRY_RUN, "Also record mmap, mremap and munmap"},
    {"hook-alloc", "FUNCTION[:N]", OPTION_LIST, FIELD(hook_allocs), RECORDERS | COMMAND_DRY_RUN,
     "Record a pool's blocks: this function returns one, and its argument N (1) is the size; or give FUNCTION=SIZE"},
    {"hook-free", "FUNCTION[:N]", OPTION_LIST, FIELD(hook_frees), RECORDERS | COMMAND_DRY_RUN,
     "This function gives a pool's block back, which is its argument N (1)"},
    {"raw", NULL, OPTION_FLAG, FIELD(raw), WRITERS, "Write every event with its address, thread, CPU and time"},
    {"sample", "SIZE", OPTION_SIZE, FIELD(sample), RECORDERS, "Record one allocation per SIZE bytes on average",
     .least = "1", .most = "1T"},
    {"summary", NULL, OPTION_FLAG, FIELD(summary), WRITERS, "Write per-stack changes at intervals, not events"},
    {"every", "TIME", OPTION_TIME, FIELD(every), WRITERS, "Write a pprof snapshot of the live heap at this interval",
     .least = "10ms"},
    {"on-full", "POLICY", OPTION_CHOICE, FIELD(on_full), RECORDERS,
     "What the process does when the recorder falls behind", .preset = "wait", CHOICES("wait", "drop")},
    {"max-size", "SIZE", OPTION_SIZE, FIELD(max_size), RECORDERS, "Detach at this file size", .preset = "8G",
     .least = "1"},
    {"max-memory", "SIZE", OPTION_SIZE, FIELD(max_memory), RECORDERS,
     "Detach when the recorder needs this much memory; the default follows what is free", .least = "1"},
    {"depth", "N", OPTION_COUNT, FIELD(depth), RECORDERS, "Frames kept of each stack", .preset = "256", .least = "1",
     .most = "16000"},
    {"ignore-seccomp", NULL, OPTION_FLAG, FIELD(ignore_seccomp), ATTACHERS | COMMAND_DETACH | COMMAND_DRY_RUN,
     "Go on although the process's seccomp filter cannot be read and might kill it"},

    {"format", "FORMAT", OPTION_CHOICE, FIELD(format), COMMAND_EXPORT, "What to write",
     CHOICES("pprof", "folded", "massif", "heaptrack", "sysprof", "events")},
    {"output", "FILE", OPTION_TEXT, FIELD(output), COMMAND_EXPORT, "Write here; - is standard output", .letter = 'o'},
    {"max-growth", "SIZE", OPTION_SIZE, FIELD(max_growth), COMMAND_CHECK,
     "Limit the rise in live bytes over the window"},
    {"max-leaked", "SIZE", OPTION_SIZE, FIELD(max_leaked), COMMAND_CHECK,
     "Limit the bytes allocated in the window and not freed"},
    {"max-peak", "SIZE", OPTION_SIZE, FIELD(max_peak), COMMAND_CHECK, "Limit the peak of live bytes"},
    {"max-allocations", "N", OPTION_COUNT, FIELD(max_allocations), COMMAND_CHECK, "Limit the number of allocations"},
    {"max-rss-growth", "SIZE", OPTION_SIZE, FIELD(max_rss_growth), COMMAND_CHECK,
     "Limit the rise in the process's anonymous memory, resident or swapped"},
    {"heap-only", NULL, OPTION_FLAG, FIELD(heap_only), COMMAND_CHECK,
     "Judge the recorded heap alone, though memory outside it grew"},
    {"baseline", "TRACE", OPTION_TEXT, FIELD(baseline), COMMAND_CHECK, "Limit the increase over this trace's totals"},
    {"json", NULL, OPTION_FLAG, FIELD(json), REPORTS | COMMAND_CHECK, "Print JSON"},
    {"html", "FILE", OPTION_TEXT, FIELD(html), REPORTS, "Write a self-contained page"},
    {"junit", "FILE", OPTION_TEXT, FIELD(junit), COMMAND_CHECK, "Also write the verdict as JUnit XML"},
    {"by", "METRIC", OPTION_CHOICE, FIELD(by), REPORTS | COMMAND_EXPORT, "What to measure",
     CHOICES("leaked", "peak", "allocations", "bytes", "temporary", "growth")},
    {"top", "N", OPTION_COUNT, FIELD(top), REPORTS | COMMAND_CHECK, "How many entries to list; 0 lists all",
     .preset = "10"},
    {"frames", "N", OPTION_COUNT, FIELD(frames), REPORTS | COMMAND_CHECK,
     "How many frames of each stack to print as text; 0 prints all", .preset = "8"},
    {"group-by", "KEY", OPTION_CHOICE, FIELD(group_by), REPORTS, "What an entry is", .preset = "stack",
     CHOICES("stack", "function", "module", "thread")},
    {"tree", "ORDER", OPTION_CHOICE, FIELD(tree), COMMAND_REPORT, "Show a call tree", CHOICES("top-down", "bottom-up")},
    {"histogram", NULL, OPTION_FLAG, FIELD(histogram), COMMAND_REPORT, "Show allocations by size"},
    {"timeline", NULL, OPTION_FLAG, FIELD(timeline), COMMAND_REPORT, "Show live bytes over time"},
    {"no-fold", NULL, OPTION_FLAG, FIELD(no_fold), READERS, "Keep allocator wrappers and whole template names"},

    {"since", "WHEN", OPTION_TEXT, FIELD(since), READERS, "Start the window at a TIME or a mark"},
    {"until", "WHEN", OPTION_TEXT, FIELD(until), READERS, "End the window at a TIME or a mark"},
    {"min-age", "TIME", OPTION_TIME, FIELD(min_age), READERS, "Count a block as leaked only from this age"},
    {"thread", "NAME", OPTION_LIST, FIELD(threads), READERS, "Keep what this thread allocated"},
    {"match", "PATTERN", OPTION_LIST, FIELD(matches), READERS, "Keep stacks with a matching function, file or module"},
    {"mmap", NULL, OPTION_FLAG, FIELD(mmap), READERS, "Look at mappings in place of the heap"},
    {"suppressions", "FILE", OPTION_LIST, FIELD(suppressions), READERS,
     "Hide the leaks listed in this LeakSanitizer file"},
    {"no-trace-suppressions", NULL, OPTION_FLAG, FIELD(no_trace_suppressions), READERS,
     "Ignore the suppressions that a trace holds"},
    {"sysroot", "DIR", OPTION_TEXT, FIELD(sysroot), READERS, "Find a raw trace's modules under this folder"},
    {"debug-dir", "DIR", OPTION_LIST, FIELD(debug_dirs), RECORDERS | READERS | COMMAND_DRY_RUN,
     "Also look for debug files here"},

    {"force", NULL, OPTION_FLAG, FIELD(force), RECORDERS | READERS, "Replace an existing file"},
    {"color", "MODE", OPTION_CHOICE, FIELD(color), ALL, "When to use colour", .preset = "auto",
     CHOICES("auto", "always", "never")},
    {"help", NULL, OPTION_FLAG, FIELD(help), ALL, "Show help", .letter = 'h'},
    {"version", NULL, OPTION_FLAG, FIELD(version), ALL, "Show the version", .letter = 'V'},
    {0},
};

const size_t option_count = LENGTH_OF(options) - 1;

char *option_join_choices(const struct option_spec *option, const char *separator)
{
    char *joined = xstrdup(option->choices[0]);
    for (const char *const *choice = option->choices + 1; *choice; choice++) {
        char *longer = xasprintf("%s%s%s", joined, separator, *choice);
        free(joined);
        joined = longer;
    }
    return joined;
}

static bool store_choice(const struct option_spec *option, const char *text, const char **field, struct error *error)
{
    for (const char *const *choice = option->choices; *choice; choice++) {
        if (strcasecmp(*choice, text) == 0) {
            *field = *choice;
            return true;
        }
    }
    char *choices = option_join_choices(option, ", ");
    error_set(error, "--%s cannot be '%s'", option->name, text);
    error_set_remedy(error, "choose one of: %s", choices);
    free(choices);
    return false;
}

static bool store_number(const struct option_spec *option, bool (*parse)(const char *, uint64_t *),
                         const char *expected, const char *text, uint64_t *field, struct error *error)
{
    uint64_t bound;
    if (!parse(text, field))
        return error_set(error, "--%s needs %s, not '%s'", option->name, expected, text);
    if (option->least && parse(option->least, &bound) && *field < bound)
        return error_set(error, "--%s must be at least %s, not %s", option->name, option->least, text);
    if (option->most && parse(option->most, &bound) && *field > bound)
        return error_set(error, "--%s must be at most %s, not %s", option->name, option->most, text);
    return true;
}

bool option_store(const struct option_spec *option, const char *text, struct arguments *arguments, struct error *error)
{
    void *field = (char *)arguments + option->field;
    if (option->value && !*text)
        return error_set(error, "--%s was given an empty %s", option->name, option->value);
    switch (option->kind) {
    case OPTION_COMMAND:
        return true;
    case OPTION_FLAG:
        *(bool *)field = true;
        return true;
    case OPTION_TEXT:
        *(const char **)field = text;
        return true;
    case OPTION_LIST:
        ARRAY_PUSH((string_list *)field, text);
        return true;
    case OPTION_CHOICE:
        return store_choice(option, text, field, error);
    case OPTION_SIZE:
        return store_number(option, units_parse_size, "a size such as 512, 64k, 1.5M or 2GiB", text, field, error);
    case OPTION_TIME:
        return store_number(option, units_parse_time, "a time such as 250ms, 30s, 5m or 2h", text, field, error);
    default:
        return store_number(option, units_parse_count, "a whole number", text, field, error);
    }
}
