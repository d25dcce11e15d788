#include "attach/cli/help.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DESCRIPTION_COLUMN = 24, PAGE_WIDTH = 100 };

char *help_option_synopsis(const struct option_spec *option)
{
    char letter[] = {'-', option->letter, ',', ' ', '\0'};
    return xasprintf("%s--%s%s%s", option->letter ? letter : "", option->name, option->value ? " " : "",
                     option->value ? option->value : "");
}

char *help_option_description(const struct option_spec *option)
{
    char *choices = option->choices ? option_join_choices(option, ", ") : NULL;
    char *preset = option->preset ? xasprintf(" (default %s)", option->preset) : NULL;
    char *description = xasprintf("%s%s%s%s%s", option->help, choices ? ": " : "", choices ? choices : "",
                                  preset ? preset : "", option->kind == OPTION_LIST ? " (repeatable)" : "");
    free(choices);
    free(preset);
    return description;
}

static void print_option(const struct option_spec *option)
{
    char *synopsis = help_option_synopsis(option), *description = help_option_description(option);
    int column = printf("  %-*s", DESCRIPTION_COLUMN - 3, synopsis);
    for (char *rest = description, *word; (word = strsep(&rest, " "));) {
        if (column + 1 + (int)strlen(word) > PAGE_WIDTH)
            column = printf("\n%*s", DESCRIPTION_COLUMN - 1, "") - 1;
        column += printf(" %s", word);
    }
    putchar('\n');
    free(synopsis);
    free(description);
}

static void print_details(const struct command *command)
{
    bool has_units = false;
    for (const struct option_spec *option = options; option->name; option++) {
        if (option->commands & command->id) {
            print_option(option);
            has_units |= option->kind == OPTION_SIZE || option->kind == OPTION_TIME;
        }
    }
    if (has_units)
        puts("\nSIZE is like 512, 64k, 1.5M or 2GiB. TIME is like 250ms, 30s, 5m or 2h.");
    puts("\nExamples:");
    for (size_t i = 0; i < LENGTH_OF(command->examples) && command->examples[i]; i++)
        printf("  %s\n", command->examples[i]);
}

void help_print(const struct command *command)
{
    if (command) {
        printf("Usage: heapattach %s\n\n%s.\n\nOptions:\n", command->usage, command->summary);
        print_details(command);
        return;
    }
    puts("Profile the heap of a running process.\n\nUsage: heapattach ...");
    for (const struct command *listed = commands; listed->name; listed++)
        printf("  %-40s %s\n", listed->usage, listed->summary);
    puts("\nOptions for attaching:");
    print_details(&commands[0]);
    puts("\nMore: 'heapattach COMMAND --help' and 'man heapattach'.");
}
