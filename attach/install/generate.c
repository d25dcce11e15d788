/* generate TEMPLATE OUTPUT: run by the build. A line that names a part below is replaced by that part, which is
 * written from the tables of commands and options. */
#include "attach/cli/help.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const operand_names[] = {
    [OPERAND_PID] = "PID", [OPERAND_TRACE] = "TRACE", [OPERAND_PROGRAM] = "CMD"};

static void print_escaped(const char *text, const char *special)
{
    for (; *text; text++) {
        if (strchr(special, *text))
            putchar('\\');
        putchar(*text);
    }
}

static void print_roff(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_escaped(text, "-");
    fputs(after, stdout);
}

static void print_man_title(void)
{
    puts(".TH HEAPATTACH 1 \"\" \"heapattach " HEAPATTACH_VERSION "\"");
}

static void print_man_commands(void)
{
    for (const struct command *command = commands; command->name; command++) {
        print_roff(".TP\n.B heapattach ", command->usage, "\n");
        print_roff("", command->summary, ".\n");
    }
}

static void print_man_options(void)
{
    for (const struct option_spec *option = options; option->name; option++) {
        char *synopsis = help_option_synopsis(option), *description = help_option_description(option);
        print_roff(".TP\n.B ", synopsis, "\n");
        print_roff("", description, ".\n");
        const char *separator = ".br\nFor: ";
        for (const struct command *command = commands; command->name; command++) {
            if (option->commands & command->id) {
                print_roff(separator, command->name, "");
                separator = ", ";
            }
        }
        puts(".");
        free(synopsis);
        free(description);
    }
}

static void print_bash_tables(void)
{
    for (const struct command *command = commands; command->name; command++) {
        printf("    operands[%s]=%s\n", command->name, operand_names[command->operand]);
        printf("    options[%s]='", command->name);
        for (const struct option_spec *option = options; option->name; option++)
            if (option->commands & command->id)
                printf(" --%s", option->name);
        puts("'");
    }
    for (const struct option_spec *option = options; option->name; option++) {
        if (!option->value)
            continue;
        char *value = option->choices ? option_join_choices(option, " ") : xstrdup(option->value);
        printf("    values[--%s]='%s'\n", option->name, value);
        if (option->letter)
            printf("    values[-%c]='%s'\n", option->letter, value);
        free(value);
    }
}

static void print_zsh_option(const struct option_spec *option, const char *dashes, const char *name, const char *joint)
{
    printf("            \"%s%s%s%s[", option->kind == OPTION_LIST ? "*" : "", dashes, name, option->value ? joint : "");
    print_escaped(option->help, "[]\"$`");
    if (option->choices) {
        char *choices = option_join_choices(option, " ");
        printf("]:%s:(%s)\"\n", option->value, choices);
        free(choices);
    } else if (option->value) {
        printf("]:%s:$actions[%s]\"\n", option->value, option->value);
    } else {
        puts("]\"");
    }
}

static void print_zsh_commands(void)
{
    for (const struct command *command = commands; command->name; command++)
        printf("        \"%s:%s\"\n", command->name, command->summary);
}

static void print_zsh_cases(void)
{
    for (const struct command *command = commands; command->name; command++) {
        printf("    %s)\n        operand=%s\n        specs=(\n", command->name, operand_names[command->operand]);
        for (const struct option_spec *option = options; option->name; option++) {
            if (option->commands & command->id)
                print_zsh_option(option, "--", option->name, "=");
            if ((option->commands & command->id) && option->letter)
                print_zsh_option(option, "-", (char[]){option->letter, '\0'}, "+");
        }
        puts("        ) ;;");
    }
}

static void expand_line(const char *line)
{
    static const struct {
        const char *name;
        void (*print)(void);
    } parts[] = {
        {"@MAN_TITLE@", print_man_title},       {"@MAN_COMMANDS@", print_man_commands},
        {"@MAN_OPTIONS@", print_man_options},   {"@BASH_TABLES@", print_bash_tables},
        {"@ZSH_COMMANDS@", print_zsh_commands}, {"@ZSH_CASES@", print_zsh_cases},
    };
    for (size_t i = 0; i < LENGTH_OF(parts); i++) {
        if (strstr(line, parts[i].name)) {
            parts[i].print();
            return;
        }
    }
    fputs(line, stdout);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(STATUS_USAGE, "usage: generate TEMPLATE OUTPUT");
    if (!freopen(argv[1], "r", stdin) || !freopen(argv[2], "w", stdout))
        err(STATUS_FAILED, "cannot make %s from %s", argv[2], argv[1]);
    for (char line[1024]; fgets(line, sizeof line, stdin);)
        expand_line(line);
    if (fclose(stdout) != 0)
        err(STATUS_FAILED, "cannot write %s", argv[2]);
    return STATUS_SUCCESS;
}
