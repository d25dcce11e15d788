/* The one table of options. Parsing, help, the man page and the shell completions all follow from it. */
#pragma once

#include "attach/cli/commands.h"

/* The kind of an option decides the type of its field in struct arguments. */
enum option_kind {
    OPTION_FLAG,   /* bool */
    OPTION_TEXT,   /* const char * */
    OPTION_CHOICE, /* const char *, one of `choices` */
    OPTION_LIST,   /* string_list */
    OPTION_SIZE,   /* uint64_t, like the rest */
    OPTION_TIME,
    OPTION_COUNT,
    OPTION_COMMAND, /* No field: it only selects the command of its name. */
};

struct option_spec {
    const char *name;
    const char *value; /* What help calls its value. NULL when it takes none. */
    enum option_kind kind;
    size_t field;
    unsigned commands; /* The command_id bits of the commands it fits. */
    const char *help;
    char letter;
    const char *preset; /* The default, as a user would type it. */
    const char *const *choices;
    const char *least, *most; /* The bounds of a number, as a user would type them. */
};

/* Ends with an entry that has no name. */
extern const struct option_spec options[];
extern const size_t option_count;

/* Stores a value that was typed for an option. */
bool option_store(const struct option_spec *option, const char *text, struct arguments *arguments, struct error *error);

/* The choices with a separator between them. The caller frees the result. */
char *option_join_choices(const struct option_spec *option, const char *separator);
