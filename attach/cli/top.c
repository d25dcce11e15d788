/* heapattach top: joins a process's recording or starts one, and shows the live view of it. */
#include "attach/top/top.h"
#include "attach/cli/print.h"
#include "attach/cli/recording.h"
#include "attach/record/control/saved_reply.h"
#include "attach/record/control/socket.h"
#include "attach/symbols/symbols.h"

#include <bsd/string.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct visit {
    const struct arguments *arguments;
    pid_t pid;
    uint64_t start_time;
    int signals;
    char *path; /* Of the trace. */
};

/* The path that a reply prints, or NULL. The caller frees it. */
static char *path_in(const struct reply *reply)
{
    reply_flush(reply);
    return reply->output_size ? xasprintf("%.*s", (int)reply->output_size - 1, reply->output_text) : NULL;
}

static char *ask_for_path(pid_t pid)
{
    struct reply reply;
    reply_init(&reply);
    control_ask(pid, &(struct control_request){.kind = REQUEST_PATH}, &reply);
    char *path = path_in(&reply);
    reply_deinit(&reply);
    return path;
}

/* Ours may have been detached, and another begun, which we must leave alone. */
static bool is_recording(void *context)
{
    const struct visit *visit = context;
    char *path = ask_for_path(visit->pid);
    bool is_same = path && strcmp(path, visit->path) == 0;
    free(path);
    return is_same;
}

static bool mark(void *context, const char *label)
{
    const struct visit *visit = context;
    struct control_request request = {.kind = REQUEST_MARK};
    struct reply reply;
    strlcpy(request.label, label, sizeof request.label);
    reply_init(&reply);
    bool ok = is_recording(context) && control_ask(visit->pid, &request, &reply) == CONTROL_ANSWERED &&
              reply.result == RESULT_DONE;
    reply_deinit(&reply);
    return ok;
}

static bool show(struct visit *visit, bool has_joined, struct error *error)
{
    const struct arguments *arguments = visit->arguments;
    struct top_options options = {.quit_fd = visit->signals,
                                  .has_joined = has_joined,
                                  .color = print_wants_color(arguments, stdout),
                                  .context = visit,
                                  .is_recording = is_recording,
                                  .mark = mark};
    struct stat status;
    if (strcmp(visit->path, "-") == 0 || (stat(visit->path, &status) == 0 && !S_ISREG(status.st_mode)))
        error_set(error, "it is not a regular file");
    else
        options.input = input_open(visit->path, error);
    if (!options.input)
        return error_add_context(error, "cannot follow the trace of %d in %s", visit->pid, visit->path);
    options.symbols = symbol_cache_create(arguments->debug_dirs.items, arguments->debug_dirs.count);
    bool ok = top_run(&options, error);
    symbol_cache_destroy(options.symbols);
    input_close(options.input);
    return ok;
}

static int join(struct visit *visit)
{
    struct error error = {0};
    if (visit->arguments->output) {
        print_message("cannot write %s: %d is already being recorded, to %s", visit->arguments->output, visit->pid,
                      visit->path);
        print_message("leave out --output to watch that recording");
        return STATUS_FAILED;
    }
    if (!show(visit, true, &error))
        return print_error(&error);
    if (is_recording(visit))
        print_message("the recording goes on; stop it with: heapattach --detach %d", visit->pid);
    return STATUS_SUCCESS;
}

static void detach(struct visit *visit, struct reply *end_reply)
{
    if (is_recording(visit) &&
        control_ask(visit->pid, &(struct control_request){.kind = REQUEST_DETACH}, end_reply) == CONTROL_ANSWERED)
        return;
    char *later = ask_for_path(visit->pid);
    if (!later)
        saved_reply_take(visit->pid, visit->start_time, end_reply);
    free(later);
}

static int attach_and_show(struct visit *visit, const struct recording_options *options)
{
    struct reply start_reply, end_reply;
    struct error error = {0};
    int status;
    reply_init(&start_reply);
    reply_init(&end_reply);
    attach_in_background(visit->arguments, options, &start_reply);
    if (start_reply.result == RESULT_DONE && (visit->path = path_in(&start_reply))) {
        bool ok = show(visit, false, &error);
        detach(visit, &end_reply);
        if (!visit->arguments->output) {
            /* The path of a trace that is about to go is of no use. */
            reply_flush(&end_reply);
            end_reply.output_text[0] = '\0';
        }
        status = print_reply(&end_reply);
        if (!visit->arguments->output)
            print_message("the trace was temporary; to keep one, give top --output FILE");
        status = ok ? status : print_error(&error);
    } else {
        status = print_reply(&start_reply);
    }
    reply_deinit(&start_reply);
    reply_deinit(&end_reply);
    return status;
}

static int attach(struct visit *visit, struct recording_options *options)
{
    options->kind = TRACE_SUMMARY;
    options->until_exit = getpid();
    if (options->output)
        return attach_and_show(visit, options);

    const char *temporary = getenv("TMPDIR");
    char *folder = xasprintf("%s/heapattach-top-XXXXXX", temporary && *temporary ? temporary : P_tmpdir);
    int status = STATUS_FAILED;
    if (mkdtemp(folder)) {
        char *path = xasprintf("%s/trace.zst", folder);
        options->output = path;
        status = attach_and_show(visit, options);
        unlink(path);
        rmdir(folder);
        free(path);
    } else {
        print_message("cannot make a temporary folder in %.*s: %m", (int)(strrchr(folder, '/') - folder), folder);
        print_message("set TMPDIR, or name a trace with --output");
    }
    free(folder);
    return status;
}

int command_top(const struct arguments *arguments)
{
    struct recording_options options;
    struct error error = {0};
    if (arguments->output && strcmp(arguments->output, "-") == 0) {
        print_message("top draws on standard output, so the trace cannot go there");
        return STATUS_USAGE;
    }
    if (!recording_options_from(arguments, &options, &error)) {
        print_error(&error);
        return STATUS_USAGE;
    }
    if (!top_check_terminal(&error))
        return print_error(&error);

    /* This also turns a thread's id into its process's. If it fails, attaching will say why. */
    struct visit visit = {.arguments = arguments, .pid = arguments->pids.items[0]};
    struct process process;
    if (process_open(&process, visit.pid, &error)) {
        visit.pid = process.pid;
        visit.start_time = process.start_time;
        process_close(&process);
    }
    visit.signals = catch_ending_signals();
    visit.path = ask_for_path(visit.pid);
    int status = visit.path ? join(&visit) : attach(&visit, &options);
    close(visit.signals);
    free(visit.path);
    return status;
}
