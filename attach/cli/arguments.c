/* Parses in two steps, since the command may be named after its options: split the words, then store them. */
#include "attach/cli/arguments.h"

#include "attach/base/units.h"
#include "attach/cli/options.h"
#include "attach/cli/suggest.h"
#include "attach/entries/named_functions.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { GETOPT_OPERAND = 1, GETOPT_FIRST_LONG = 256 };

struct given_option {
    const char *name, *text;
};

struct words {
    const struct command *command;
    ARRAY(struct given_option) options;
    string_list operands;
    bool help;
};

static const struct option_spec *option_find(const char *name, unsigned command_ids)
{
    for (const struct option_spec *option = options; option->name; option++)
        if ((option->commands & command_ids) && strcmp(option->name, name) == 0)
            return option;
    return NULL;
}

static const struct option_spec *option_from_getopt(int code)
{
    if (code >= GETOPT_FIRST_LONG)
        return &options[code - GETOPT_FIRST_LONG];
    for (const struct option_spec *option = options; option->name; option++)
        if (code && option->letter == code)
            return option;
    return NULL;
}

static bool select_command(struct words *words, const struct command *command, struct error *error)
{
    if (words->command && words->command != command)
        return error_set(error, "'%s' and '%s' cannot be used together", words->command->name, command->name);
    words->command = command;
    return true;
}

/* Abbreviations are refused: a new option would break the scripts that use them. */
static bool is_spelled_out(const char *word, const struct option_spec *option)
{
    size_t length = strlen(option->name);
    return strncmp(word, "--", 2) != 0 ||
           (strcspn(word + 2, "=") == length && !strncmp(word + 2, option->name, length));
}

static bool add_option(struct words *words, int code, const char *word, struct error *error)
{
    const struct option_spec *option = option_from_getopt(code == '?' || code == ':' ? optopt : code);
    if (!option || !is_spelled_out(word, option)) {
        error_set(error, "unknown option '%.*s'", (int)strcspn(word, "="), word);
        return suggest_spelling(word, words->command ? words->command->id : COMMAND_ATTACH, error);
    }
    if (code == ':')
        return error_set(error, "--%s needs a value: %s", option->name, option->value);
    if (code == '?')
        return error_set(error, "--%s takes no value", option->name);
    ARRAY_PUSH(&words->options, (struct given_option){option->name, optarg});
    for (const struct command *command = commands; command->name; command++)
        if (command->name[0] == '-' && strcmp(command->name + 2, option->name) == 0)
            return select_command(words, command, error);
    return true;
}

/* Returns false at the first word of a program to run, where our own arguments end. */
static bool add_operand(struct words *words, const char *word)
{
    if (words->command && words->command->operand == OPERAND_PROGRAM)
        return false;
    bool may_be_command = !words->command && words->operands.count == 0;
    if (may_be_command && strcmp(word, "help") == 0)
        words->help = true;
    else if (may_be_command && command_find(word))
        words->command = command_find(word);
    else
        ARRAY_PUSH(&words->operands, word);
    return true;
}

static bool split_words(struct words *words, int argc, char **argv, struct error *error)
{
    struct option *long_options = xcalloc(option_count + 1, sizeof *long_options);
    char letters[2 * CHAR_MAX] = "-:", *next_letter = letters + strlen(letters);
    for (size_t i = 0; i < option_count; i++) {
        long_options[i] = (struct option){options[i].name, options[i].value ? required_argument : no_argument, NULL,
                                          GETOPT_FIRST_LONG + (int)i};
        if (options[i].letter)
            *next_letter++ = options[i].letter;
        if (options[i].letter && options[i].value)
            *next_letter++ = ':';
    }
    bool ok = true;
    optind = 0;
    for (int position = 1, code; ok && (code = getopt_long(argc, argv, letters, long_options, NULL)) != -1;
         position = optind) {
        if (code != GETOPT_OPERAND) {
            ok = add_option(words, code, argv[position], error);
        } else if (!add_operand(words, optarg)) {
            optind = position;
            break;
        }
    }
    for (int i = optind; i < argc; i++)
        ARRAY_PUSH(&words->operands, argv[i]);
    free(long_options);
    return ok;
}

static bool store_options(struct arguments *arguments, const struct words *words, struct error *error)
{
    const struct command *command = arguments->command;
    for (const struct option_spec *option = options; option->name; option++)
        if (option->preset && !option_store(option, option->preset, arguments, error))
            return false;
    for (size_t i = 0; i < words->options.count; i++) {
        const struct given_option *given = &words->options.items[i];
        const struct option_spec *option = option_find(given->name, command->id);
        if (!option)
            return error_set(error, "--%s is not an option of '%s'", given->name, command->name);
        if (!option_store(option, given->text, arguments, error))
            return false;
    }
    return true;
}

static bool store_pid(struct arguments *arguments, const char *word, struct error *error)
{
    uint64_t pid;
    if (!units_parse_count(word, &pid) || pid == 0 || pid > INT_MAX) {
        error_set(error, "'%s' is not a process id", word);
        return isalpha((unsigned char)word[0]) && error_set_remedy(error, "pidof or pgrep finds a program's id");
    }
    for (size_t i = 0; i < arguments->pids.count; i++)
        if (arguments->pids.items[i] == (pid_t)pid)
            return true;
    ARRAY_PUSH(&arguments->pids, (pid_t)pid);
    return true;
}

static bool store_operands(struct arguments *arguments, const string_list *operands, char **argv_end,
                           struct error *error)
{
    static const char *const nouns[] = {
        [OPERAND_PID] = "a process id", [OPERAND_TRACE] = "a trace", [OPERAND_PROGRAM] = "the program to run"};
    const struct command *command = arguments->command;
    if (operands->count < command->min_operands || operands->count > command->max_operands) {
        if (operands->count < command->min_operands)
            error_set(error, "%s is missing", nouns[command->operand]);
        else
            error_set(error, "'%s' is one argument too many", operands->items[command->max_operands]);
        return error_set_remedy(error, "usage: heapattach %s", command->usage);
    }
    if (command->operand == OPERAND_PROGRAM)
        arguments->program = argv_end - operands->count;
    for (size_t i = 0; i < operands->count; i++) {
        if (command->operand == OPERAND_TRACE)
            ARRAY_PUSH(&arguments->traces, operands->items[i]);
        if (command->operand == OPERAND_PID && !store_pid(arguments, operands->items[i], error))
            return false;
    }
    return true;
}

static bool check_combination(const struct arguments *arguments, struct error *error)
{
    if (arguments->json && arguments->html)
        return error_set(error, "--json and --html cannot be used together");
    if (arguments->raw && arguments->summary)
        return error_set(error, "--raw and --summary cannot be used together");
    if (arguments->command->id == COMMAND_EXPORT && (!arguments->format || !arguments->output))
        return error_set(error, "export needs %s", arguments->format ? "-o FILE" : "--format FORMAT");
    if (arguments->command->id == COMMAND_CHECK && arguments->max_growth == NO_LIMIT &&
        arguments->max_leaked == NO_LIMIT && arguments->max_peak == NO_LIMIT &&
        arguments->max_allocations == NO_LIMIT && arguments->max_rss_growth == NO_LIMIT)
        return error_set(
            error,
            "check needs a limit: --max-growth, --max-leaked, --max-peak, --max-allocations or --max-rss-growth");
    return true;
}

static bool store_words(struct arguments *arguments, const struct words *words, char **argv_end, struct error *error)
{
    arguments->help = words->help;
    for (size_t i = 0; i < words->options.count; i++) {
        arguments->help |= strcmp(words->options.items[i].name, "help") == 0;
        arguments->version |= strcmp(words->options.items[i].name, "version") == 0;
    }
    if (arguments->help || arguments->version)
        return true;
    if (!words->command && words->operands.count && isalpha((unsigned char)words->operands.items[0][0])) {
        error_set(error, "'%s' is neither a command nor a process id", words->operands.items[0]);
        return suggest_spelling(words->operands.items[0], 0, error);
    }
    if (!words->command)
        arguments->command = &commands[0];
    return store_options(arguments, words, error) && store_operands(arguments, &words->operands, argv_end, error) &&
           check_combination(arguments, error);
}

static bool parse_named_functions(struct arguments *arguments, const string_list *texts, bool frees,
                                  struct error *error)
{
    bool ok = true;
    for (size_t i = 0; i < texts->count && ok; i++)
        ok = named_function_parse(&arguments->named_functions, texts->items[i], frees, error);
    return ok;
}

bool arguments_parse(struct arguments *arguments, int argc, char **argv, struct error *error)
{
    *arguments = (struct arguments){.max_growth = NO_LIMIT,
                                    .max_leaked = NO_LIMIT,
                                    .max_peak = NO_LIMIT,
                                    .max_allocations = NO_LIMIT,
                                    .max_rss_growth = NO_LIMIT};
    struct words words = {0};
    bool ok = split_words(&words, argc, argv, error);
    arguments->command = words.command;
    ok = ok && store_words(arguments, &words, argv + argc, error) &&
         parse_named_functions(arguments, &arguments->hook_allocs, false, error) &&
         parse_named_functions(arguments, &arguments->hook_frees, true, error);
    free(words.options.items);
    free(words.operands.items);
    if (!ok && !error->remedy[0] && words.command && words.command->id != COMMAND_MARK)
        error_set_remedy(error, "see 'heapattach %s --help'", words.command->name);
    if (!ok && !error->remedy[0])
        error_set_remedy(error, "see 'heapattach --help'");
    return ok;
}

void arguments_deinit(struct arguments *arguments)
{
    free(arguments->pids.items);
    free(arguments->traces.items);
    for (size_t i = 0; i < arguments->named_functions.count; i++)
        free(arguments->named_functions.items[i].name);
    free(arguments->named_functions.items);
    for (const struct option_spec *option = options; option->name; option++)
        if (option->kind == OPTION_LIST)
            free(((string_list *)((char *)arguments + option->field))->items);
}
