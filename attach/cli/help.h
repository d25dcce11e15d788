/* The text of --help. */
#pragma once

#include "attach/cli/options.h"

/* Prints one command's help, or with NULL the overview and the options of attaching. */
void help_print(const struct command *command);

/* "-o, --output FILE", and the option's help with its choices and default. The caller frees each. */
char *help_option_synopsis(const struct option_spec *option);
char *help_option_description(const struct option_spec *option);
