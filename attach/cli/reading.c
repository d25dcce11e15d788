#include "attach/cli/reading.h"

#include "attach/analysis/caveats.h"
#include "attach/base/clock.h"
#include "attach/base/units.h"
#include "attach/output/export.h"
#include "attach/symbols/symbols.h"
#include "attach/trace/read_ahead.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A line on the terminal, for a read that takes long. */
struct progress {
    uint64_t due;
    bool is_shown;
};

static void progress_update(void *context, uint64_t position, uint64_t size)
{
    struct progress *progress = context;
    if (clock_now() < progress->due)
        return;

    fprintf(stderr, "\r\033[Kheapattach: reading, %s", units_size(position).text);
    if (position <= size)
        fprintf(stderr, " of %s (%.0f%%)", units_size(size).text, 100 * (double)position / (double)(size ? size : 1));
    *progress = (struct progress){clock_now() + SECOND / 5, true};
}

static bool read_trace(struct reader *reader, const char *path, struct error *error)
{
    struct input *input = input_open(path, error);
    if (!input)
        return false;
    struct progress progress = {.due = isatty(STDERR_FILENO) ? clock_now() + SECOND / 2 : UINT64_MAX};
    bool ok = reader_read_all(reader, input, progress_update, &progress, error);
    if (progress.is_shown)
        fputs("\r\033[K", stderr);

    input_close(input);
    return ok;
}

bool reading_load(struct reading *reading, const char *const *paths, size_t count, struct result *result)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = strcmp(paths[i], "-") == 0 ? "standard input" : paths[i];
        struct error error = {0};
        struct analysis *analysis = analysis_create(&reading->catalog, &reading->options);
        bool ok = read_trace(analysis_reader(analysis), paths[i], &error) && result_add(result, analysis, name, &error);
        analysis_destroy(analysis);
        if (!ok) {
            error_add_context(&error, "cannot read %s", name);
            print_error(&error);
            return false;
        }
    }
    return true;
}

bool reading_has_window(const struct result *result)
{
    for (size_t i = 0; i < result->recordings.count; i++) {
        char *problem = caveat_about_window(result, &result->recordings.items[i]);
        if (problem) {
            print_message("cannot find the window in %s: %s", result->recordings.items[i].path, problem);
            free(problem);
            return false;
        }
    }
    return true;
}

static string_list list_inputs(const struct arguments *arguments)
{
    string_list inputs = {0};
    for (size_t i = 0; i < arguments->traces.count; i++)
        ARRAY_PUSH(&inputs, arguments->traces.items[i]);
    for (size_t i = 0; i < arguments->suppressions.count; i++)
        ARRAY_PUSH(&inputs, arguments->suppressions.items[i]);
    if (arguments->baseline)
        ARRAY_PUSH(&inputs, arguments->baseline);
    return inputs;
}

static bool is_input(const struct arguments *arguments, const struct stat *file)
{
    string_list inputs = list_inputs(arguments);
    bool found = false;
    for (size_t i = 0; i < inputs.count; i++) {
        struct stat input;
        int failed = strcmp(inputs.items[i], "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(inputs.items[i], &input);
        found |= !failed && input.st_dev == file->st_dev && input.st_ino == file->st_ino;
    }
    free(inputs.items);
    return found;
}

static bool is_recording(const char *path)
{
    struct error ignored;
    const char *text;
    size_t size;
    struct input *input = input_open(path, &ignored);
    bool found = input && input_read(input, &text, &size, &ignored) && size > 2 && memcmp(text, "v ", 2) == 0 &&
                 !memmem(text, size, HEAPTRACK_EXPORT_COMMENT, strlen(HEAPTRACK_EXPORT_COMMENT));
    input_close(input);
    return found;
}

struct output_file *reading_create_output(const struct reading *reading, const char *path, enum compression compression)
{
    struct error error = {0};
    struct output_file *file = NULL;
    struct stat status;
    bool exists = strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    if (exists && is_input(reading->arguments, &status)) {
        error_set(&error, "cannot write %s: it is also an input", path);
        error_set_remedy(&error, "choose another name for the output");
    } else if (exists && !reading->arguments->force && is_recording(path)) {
        error_set(&error, "cannot write %s: it holds a trace", path);
        error_set_remedy(&error, "choose another name, or replace it with --force");
    } else {
        file = output_file_create(path, compression, &error);
    }
    if (!file)
        print_error(&error);
    return file;
}

bool reading_close_output(struct output_file *file, bool keep)
{
    struct error error = {0};
    if (!keep)
        output_file_discard(file);
    else if (!(keep = output_file_commit(file, &error)))
        print_error(&error);
    return keep;
}

static bool check_usage(const struct reading *reading, struct error *error)
{
    const struct boundary *since = &reading->options.since, *until = &reading->options.until;
    if (until->text && !until->mark && !since->mark && until->ms <= since->ms)
        return error_set(error, "--until %s is not later than the window's start", until->text);
    string_list inputs = list_inputs(reading->arguments);
    size_t from_stdin = 0;
    for (size_t i = 0; i < inputs.count; i++)
        from_stdin += strcmp(inputs.items[i], "-") == 0;
    free(inputs.items);
    return from_stdin <= 1 || error_set(error, "standard input can be read only once");
}

static bool open_inputs(struct reading *reading, struct error *error)
{
    const struct arguments *arguments = reading->arguments;
    for (size_t i = 0; i < arguments->suppressions.count; i++)
        if (!suppressions_load(arguments->suppressions.items[i], &reading->suppressions, error))
            return false;
    reading->options.suppressions =
        (struct text_list){(const char *const *)reading->suppressions.items, reading->suppressions.count};
    if (arguments->sysroot && (reading->sysroot_fd = open(arguments->sysroot, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, "cannot open the sysroot %s: %m", arguments->sysroot);
    return true;
}

static bool is(const char *choice, const char *value)
{
    return choice && strcmp(choice, value) == 0;
}

static struct view view_of(const struct arguments *arguments, struct naming *naming)
{
    return (struct view){
        .out = stdout,
        .naming = naming,
        .metric = metric_find(arguments->by),
        .rising_first = !arguments->by,
        .grouping = is(arguments->group_by, "function") ? GROUP_BY_FUNCTION
                    : is(arguments->group_by, "module") ? GROUP_BY_MODULE
                    : is(arguments->group_by, "thread") ? GROUP_BY_THREAD
                                                        : GROUP_BY_STACK,
        .tree = !arguments->tree                  ? TREE_NONE
                : is(arguments->tree, "top-down") ? TREE_TOP_DOWN
                                                  : TREE_BOTTOM_UP,
        .top = arguments->top ? arguments->top : SIZE_MAX,
        .frames = arguments->frames ? arguments->frames : SIZE_MAX,
        .color = print_wants_color(arguments, stdout),
        .histogram = arguments->histogram,
        .timeline = arguments->timeline,
    };
}

int reading_run(const struct arguments *arguments, int (*run)(struct reading *reading))
{
    struct reading reading = {
        .arguments = arguments,
        .naming = {.catalog = &reading.catalog, .fold = !arguments->no_fold},
        .view = view_of(arguments, &reading.naming),
        .sysroot_fd = -1,
    };
    reading.options = (struct analysis_options){
        .since = boundary_parse(arguments->since),
        .until = boundary_parse(arguments->until),
        .min_age_ms = (arguments->min_age + MILLISECOND - 1) / MILLISECOND,
        .threads = {arguments->threads.items, arguments->threads.count},
        .matches = {arguments->matches.items, arguments->matches.count},
        .ignore_trace_suppressions = arguments->no_trace_suppressions,
        .mappings = arguments->mmap,
        .symbols = symbol_cache_create(arguments->debug_dirs.items, arguments->debug_dirs.count),
        .sysroot_fd = &reading.sysroot_fd,
    };
    catalog_init(&reading.catalog);
    result_init(&reading.result, &reading.catalog);
    result_init(&reading.before, &reading.catalog);

    struct error error = {0};
    int status = STATUS_USAGE;
    if (!check_usage(&reading, &error))
        print_error(&error);
    else
        status = open_inputs(&reading, &error) ? run(&reading) : print_error(&error);

    result_deinit(&reading.result);
    result_deinit(&reading.before);
    naming_deinit(&reading.naming);
    catalog_deinit(&reading.catalog);
    symbol_cache_destroy(reading.options.symbols);
    for (size_t i = 0; i < reading.suppressions.count; i++)
        free(reading.suppressions.items[i]);
    free(reading.suppressions.items);
    if (reading.sysroot_fd >= 0)
        close(reading.sysroot_fd);
    return status;
}
