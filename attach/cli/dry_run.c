/* heapattach --dry-run: what attaching would see and miss. It only reads /proc and the process's memory. */
#include "attach/base/text.h"
#include "attach/cli/commands.h"
#include "attach/cli/print.h"
#include "attach/cli/recording.h"
#include "attach/entries/coverage.h"
#include "attach/process/program.h"
#include "attach/ptrace/injection.h"
#include "attach/ptrace/libc.h"
#include "attach/ptrace/survey.h"
#include "track/format/call.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CALL_NAME(id, name) name,
static const char *const call_names[] = {CALLS(CALL_NAME)};

__attribute__((format(printf, 2, 3))) static void print_row(const char *label, const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("%-12s", label);
    text_print(stdout, text);
    putchar('\n');
}

static void append_word(char **list, const char *word)
{
    char *longer = *list ? xasprintf("%s, %s", *list, word) : xstrdup(word);
    free(*list);
    *list = longer;
}

static void print_allocator(const struct coverage *coverage, size_t index)
{
    static const char *const ways[] = {"hooked at their entries", "seen in the functions that they call",
                                       "hooked only through slots", "cannot be patched safely"};
    const struct inventory *inventory = &coverage->inventory;
    char *names[LENGTH_OF(ways)] = {0};
    for (size_t i = 0; i < inventory->functions.count; i++) {
        const struct entry_function *function = &inventory->functions.items[i];
        const struct entry_function *entry = coverage_find_planned_entry(coverage, function);
        size_t way = entry == function ? 0 : entry ? 1 : function->has_slots ? 2 : 3;
        if (function->allocator == index)
            append_word(&names[way], function->name);
    }
    print_row("allocator", "%s, in %s", inventory->allocators.items[index].name,
              inventory->allocators.items[index].path);
    for (size_t way = 0; way < LENGTH_OF(ways); way++) {
        if (names[way])
            print_row("", "%s: %s", ways[way], names[way]);
        free(names[way]);
    }
}

static void print_namespaces(const struct process *process)
{
    static const char *const entries[] = {"ns/mnt", "ns/pid", "ns/net", "ns/user", "root"};
    char *different = NULL;
    for (size_t i = 0; i < LENGTH_OF(entries); i++) {
        char *our_path = xasprintf("/proc/self/%s", entries[i]);
        int handle = process_open_entry(process, entries[i], O_PATH);
        struct stat theirs, ours;
        if (fstat(handle, &theirs) == 0 && stat(our_path, &ours) == 0 &&
            (theirs.st_ino != ours.st_ino || theirs.st_dev != ours.st_dev))
            append_word(&different, basename(entries[i]));
        if (handle >= 0)
            close(handle);
        free(our_path);
    }
    print_row("namespaces", "%s%s", different ? "its own " : "the same as heapattach's", different ? different : "");
    free(different);
}

/* The heap function that a symbol stands for, or CALL_COUNT. */
static enum call find_call(const char *symbol)
{
    static const char *const operators[] = {"_Znw", "_Zna", "_Zdl", "_Zda"};
    for (size_t i = 0; i < LENGTH_OF(operators); i++)
        if (strncmp(symbol, operators[i], strlen(operators[i])) == 0)
            return (enum call)(CALL_NEW + i);
    for (enum call call = CALL_MALLOC; call < CALL_POOL; call++)
        if (strcmp(symbol, call_names[call]) == 0)
            return call;
    return CALL_COUNT;
}

/* Returns NULL for a module that calls no allocator. */
static char *list_imports(const struct program_module *module)
{
    bool imported[CALL_COUNT + 1] = {false};
    struct object_symbols symbols;
    object_symbols_init(&symbols, &module->object);
    for (size_t i = 0; i < symbols.count; i++)
        if (symbols.items[i].st_shndx == SHN_UNDEF)
            imported[find_call(symbols.names + symbols.items[i].st_name)] = true;
    object_symbols_deinit(&symbols);
    char *names = NULL;
    for (size_t call = 0; call < CALL_COUNT; call++)
        if (imported[call])
            append_word(&names, call_names[call]);
    return names;
}

static void print_coverage(const struct program *program, const struct coverage *coverage)
{
    for (size_t i = 0; i < coverage->inventory.allocators.count; i++)
        print_allocator(coverage, i);
    print_row("callers", "%s: its own calls, as in strdup", program->libc->path);
    for (size_t i = 0; i < program->modules.count; i++) {
        const struct program_module *module = &program->modules.items[i];
        char *names = module == program->libc || module->role == ROLE_HEAPATTACH ? NULL : list_imports(module);
        if (names)
            print_row("", "%s: %s", module->path, names);
        free(names);
    }
    print_row("missed", "blocks allocated before the attach");
    if (coverage->inventory.unseen)
        print_row("", "%s", coverage->inventory.unseen);
    if (coverage->inventory.note)
        print_row("", "%s", coverage->inventory.note);
    if (coverage->inventory.may_have_inlined_rust)
        print_row("", "%s", INLINED_RUST_NOTE);
    pid_array descendants = {0};
    process_list_descendants(program->process, &descendants);
    if (descendants.count)
        print_row("", "its descendants (%zu now), unless --children is given", descendants.count);
    free(descendants.items);
}

static bool print_program(const struct program *program, const struct arguments *arguments, struct error *error)
{
    if (!program_check(program, error))
        return false;
    if (!program->libc)
        return error_set(error, "it has not loaded the C library");
    print_row("libc", "%s (glibc 2.%u or later)", program->libc->path, program_glibc_minor(program));
    struct inventory_request request = inventory_request_from(arguments);
    struct coverage coverage;
    coverage_init(&coverage, program->process, &request);
    print_coverage(program, &coverage);
    struct libc libc;
    bool usable = libc_init(&libc, program, error) && coverage_check_names(&coverage, error);
    coverage_deinit(&coverage);
    return usable;
}

static bool print_threads(const struct process *process, bool ignore_seccomp, struct error *error)
{
    struct survey survey;
    bool usable = survey_init(&survey, process, ignore_seccomp, error) && survey_check_running(&survey, process, error);
    print_row("threads", "%zu", survey.thread_count);
    if (survey.filter_count)
        print_row("seccomp", "filtered%s", usable ? "; attaching reads the filter if it may, and checks it first" : "");
    else
        print_row("seccomp", "off");
    survey_deinit(&survey);
    return usable;
}

static bool print_process(const struct process *process, const struct arguments *arguments, struct error *error)
{
    char *path = process_executable_path(process);
    print_row("process", "%d (%s), user %u", process->pid, process->name, process->uid);
    print_row("executable", "%s", path);
    free(path);
    print_namespaces(process);
    bool usable = print_threads(process, arguments->ignore_seccomp, error);

    struct program program;
    usable &= program_init(&program, process, error) && print_program(&program, arguments, error);
    program_deinit(&program);
    struct injection_presence presence = injection_find(process);
    if (presence.channel_of_another_version) {
        injection_explain_another_version(error);
        return false;
    }
    if (presence.library)
        print_row("heapattach", "%s", presence.channel ? "attached; see heapattach --status" : "loaded, but detached");
    return usable;
}

int command_dry_run(const struct arguments *arguments)
{
    struct process process;
    struct error error;
    bool usable =
        process_open(&process, arguments->pids.items[0], &error) && print_process(&process, arguments, &error);
    process_close(&process);
    if (usable) {
        print_row("verdict", "nothing stands in the way of attaching");
        return STATUS_SUCCESS;
    }
    fflush(stdout);
    process_add_context(&process, "cannot attach to", &error);
    return print_error(&error);
}
