/* The export command. */
#include "attach/output/export.h"
#include "attach/analysis/caveats.h"
#include "attach/cli/reading.h"

#include <string.h>
#include <unistd.h>

static const struct export_format *find_format(const char *name)
{
    static const struct export_format *const formats[] = {&pprof_format,     &folded_format,  &massif_format,
                                                          &heaptrack_format, &sysprof_format, &events_format};
    size_t i = 0;
    while (i + 1 < LENGTH_OF(formats) && strcmp(formats[i]->name, name) != 0)
        i++;
    return formats[i];
}

static bool suits_format(const struct result *result, const struct export_format *format)
{
    for (size_t i = 0; format->needs_raw && i < result->recordings.count; i++) {
        const struct recording *recording = &result->recordings.items[i];
        if (recording->facts.kind != TRACE_RAW) {
            print_message("cannot export %s as %s: it is a %s, which has no addresses", recording->path, format->name,
                          trace_kind_names[recording->facts.kind]);
            print_message("record with --raw");
            return false;
        }
    }
    return true;
}

static void print_caveats(const struct result *result)
{
    caveat_list caveats = {0};
    caveats_collect(&caveats, result, false);
    for (size_t i = 0; i < caveats.count; i++)
        print_message("%s: %s", caveats.items[i].is_grave ? "warning" : "note", caveats.items[i].text);
    caveats_deinit(&caveats);
}

static bool convert(struct reading *reading, const struct export_format *format)
{
    const string_list *traces = &reading->arguments->traces;
    struct error error = {0};
    if (!format->start || format->start(&reading->view, &reading->options.observer, &error)) {
        bool is_read = reading_load(reading, traces->items, traces->count, &reading->result) &&
                       reading_has_window(&reading->result) && suits_format(&reading->result, format);
        if (is_read)
            print_caveats(&reading->result);
        if (format->finish(reading->options.observer.context, &reading->view, is_read ? &reading->result : NULL,
                           &error))
            return is_read;
    }
    error_add_context(&error, "cannot export as %s", format->name);
    print_error(&error);
    return false;
}

static const char *find_misuse(const struct arguments *arguments, const struct export_format *format)
{
    bool is_binary = format->is_gzipped || format == &sysprof_format;
    if (is_binary && strcmp(arguments->output, "-") == 0 && isatty(STDOUT_FILENO))
        return "is not text, so it does not go to a terminal";
    if (format->start && arguments->min_age)
        return "holds events, to which --min-age does not apply";
    if (format->needs_raw && arguments->suppressions.count)
        return "holds events, to which --suppressions does not apply";
    return NULL;
}

static int export(struct reading *reading)
{
    const struct arguments *arguments = reading->arguments;
    const struct export_format *format = find_format(arguments->format);
    const char *misuse = find_misuse(arguments, format);
    if (misuse) {
        print_message("--format %s %s", format->name, misuse);
        return STATUS_USAGE;
    }
    struct output_file *file = reading_create_output(
        reading, arguments->output, format->is_gzipped ? COMPRESSION_GZIP : compression_for(arguments->output));
    if (!file)
        return STATUS_FAILED;
    reading->view.out = output_file_stream(file);
    reading->view.color = false;
    return reading_close_output(file, convert(reading, format)) ? STATUS_SUCCESS : STATUS_FAILED;
}

int command_export(const struct arguments *arguments)
{
    return reading_run(arguments, export);
}
