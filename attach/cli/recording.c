#include "attach/cli/recording.h"

#include "attach/base/clock.h"
#include "attach/base/embedded.h"
#include "attach/cli/print.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

EMBEDDED_FILE(library_image);

struct injection_options injection_options_from(const struct arguments *arguments)
{
    return (struct injection_options){.timeout_ms =
                                          (arguments->timeout ? arguments->timeout : 10 * SECOND) / MILLISECOND,
                                      .ignore_seccomp = arguments->ignore_seccomp,
                                      .library = library_image,
                                      .library_size = library_image_size};
}

struct inventory_request inventory_request_from(const struct arguments *arguments)
{
    return (struct inventory_request){arguments->named_functions, arguments->mmap, arguments->debug_dirs.items,
                                      arguments->debug_dirs.count};
}

/* A recorder in the background has closed these. */
static bool names_descriptor(const char *path)
{
    static const char *const prefixes[] = {"/dev/fd/", "/dev/stdout", "/dev/stderr", "/proc/self/fd/"};
    for (size_t i = 0; i < LENGTH_OF(prefixes); i++)
        if (strncmp(path, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static bool check_output(const struct arguments *arguments, struct error *error)
{
    const char *output = arguments->output;
    if (!output)
        return true;
    if (arguments->pids.count > 1 && !strstr(output, "%p"))
        return error_set(error, "each process needs a trace of its own: put %%p, the pid, in --output");
    bool is_standard = strcmp(output, "-") == 0;
    if (!is_standard && !names_descriptor(output))
        return true;
    const char *place = is_standard ? "standard output" : output;
    if (arguments->program && is_standard)
        return error_set(error, "standard output belongs to the program, so the trace cannot go there");
    if (arguments->children || arguments->every)
        return error_set(error, "--%s writes several files, so they cannot go to %s",
                         arguments->children ? "children" : "every", place);
    return arguments->foreground || arguments->duration || arguments->program ||
           error_set(error, "a trace can go to %s only with --foreground or --duration", place);
}

bool recording_options_from(const struct arguments *arguments, struct recording_options *options, struct error *error)
{
    if (arguments->raw && (arguments->summary || arguments->every))
        return error_set(error, "--raw does not go with --%s", arguments->summary ? "summary" : "every");
    *options = (struct recording_options){
        .output = arguments->output,
        .force = arguments->force,
        .kind = arguments->raw       ? TRACE_RAW
                : arguments->summary ? TRACE_SUMMARY
                                     : TRACE_PROFILE,
        .settings = {.sample_interval = arguments->sample,
                     .depth = (uint32_t)arguments->depth,
                     .mappings = arguments->mmap,
                     .children = arguments->children,
                     .drop_when_full = strcmp(arguments->on_full, "drop") == 0,
                     .time_every_event = arguments->raw,
                     .follows_slabs = arguments->hook_allocs.count && !arguments->sample},
        .max_size = arguments->max_size,
        .max_memory = arguments->max_memory,
        .snapshot_interval = arguments->every,
        .duration = arguments->duration,
        .until_exit = (pid_t)arguments->until_exit,
        .hooks = inventory_request_from(arguments),
        .injection = injection_options_from(arguments),
        /* Whoever detaches a background recording may have no terminal. */
        .color = (arguments->foreground || arguments->duration || arguments->program) &&
                 print_wants_color(arguments, stderr),
    };
    return check_output(arguments, error);
}

int catch_ending_signals(void)
{
    sigset_t endings;
    sigemptyset(&endings);
    const int numbers[] = {SIGINT, SIGTERM, SIGQUIT};
    for (size_t i = 0; i < LENGTH_OF(numbers); i++)
        sigaddset(&endings, numbers[i]);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* As under nohup. */
        sigaddset(&endings, SIGHUP);
    sigprocmask(SIG_BLOCK, &endings, NULL);
    return signalfd(-1, &endings, SFD_CLOEXEC);
}

int print_reply(const struct reply *reply)
{
    reply_flush(reply);
    fputs(reply->remarks_text, stderr);
    fputs(reply->output_text, stdout);
    fflush(stdout);
    return reply->result == RESULT_FAILED       ? STATUS_FAILED
           : reply->result == RESULT_INCOMPLETE ? STATUS_NO_VERDICT
                                                : STATUS_SUCCESS;
}
