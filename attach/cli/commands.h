/* The commands: their table, their handlers and their exit statuses. */
#pragma once

#include "attach/cli/arguments.h"

enum exit_status {
    STATUS_SUCCESS = 0,
    STATUS_LIMIT_EXCEEDED = 1,
    STATUS_USAGE = 2,
    STATUS_FAILED = 3,
    STATUS_NO_VERDICT = 4,
};

/* Bits, so that an option can name the commands it fits. */
enum command_id {
    COMMAND_ATTACH = 1 << 0,
    COMMAND_DETACH = 1 << 1,
    COMMAND_MARK = 1 << 2,
    COMMAND_STATUS = 1 << 3,
    COMMAND_DRY_RUN = 1 << 4,
    COMMAND_RUN = 1 << 5,
    COMMAND_TOP = 1 << 6,
    COMMAND_REPORT = 1 << 7,
    COMMAND_DIFF = 1 << 8,
    COMMAND_CHECK = 1 << 9,
    COMMAND_EXPORT = 1 << 10,
};

enum operand_kind { OPERAND_PID, OPERAND_TRACE, OPERAND_PROGRAM };

struct command {
    enum command_id id;
    const char *name;  /* As typed: a word, or an option such as "--detach". */
    const char *usage; /* What follows "heapattach". */
    const char *summary;
    const char *examples[3];
    enum operand_kind operand;
    size_t min_operands, max_operands;
    int (*run)(const struct arguments *arguments);
};

/* Ends with an entry that has no name. The first is the one meant when none is named. */
extern const struct command commands[];

const struct command *command_find(const char *name);

/* Each returns the process's exit status. */
int command_attach(const struct arguments *arguments);
int command_detach(const struct arguments *arguments);
int command_mark(const struct arguments *arguments);
int command_status(const struct arguments *arguments);
int command_dry_run(const struct arguments *arguments);
int command_run(const struct arguments *arguments);
int command_top(const struct arguments *arguments);
int command_report(const struct arguments *arguments);
int command_diff(const struct arguments *arguments);
int command_check(const struct arguments *arguments);
int command_export(const struct arguments *arguments);
