#include "attach/cli/commands.h"

#include <string.h>

const struct command commands[] = {
    {
        .id = COMMAND_ATTACH,
        .name = "attach",
        .usage = "[OPTIONS] PID...",
        .summary = "Start recording a running process",
        .examples = {"heapattach -d 30s $(pidof api)", "trace=$(heapattach 4120)",
                     "heapattach --children --sample 512k --summary 4120"},
        .operand = OPERAND_PID,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    },
    {
        .id = COMMAND_DETACH,
        .name = "--detach",
        .usage = "--detach PID...",
        .summary = "Stop recording, and wait until the trace is complete",
        .examples = {"heapattach report \"$(heapattach --detach 4120)\""},
        .operand = OPERAND_PID,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    },
    {
        .id = COMMAND_MARK,
        .name = "--mark",
        .usage = "--mark LABEL PID...",
        .summary = "Put a named point in time into the running trace",
        .examples = {"heapattach --mark warm 4120"},
        .operand = OPERAND_PID,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    },
    {
        .id = COMMAND_STATUS,
        .name = "--status",
        .usage = "--status [PID...]",
        .summary = "Show what is being recorded, and the totals so far",
        .examples = {"heapattach --status"},
        .operand = OPERAND_PID,
        .min_operands = 0,
        .max_operands = SIZE_MAX,
    },
    {
        .id = COMMAND_DRY_RUN,
        .name = "--dry-run",
        .usage = "--dry-run PID",
        .summary = "Show what attaching would see and miss, touching nothing",
        .examples = {"heapattach --dry-run 4120"},
        .operand = OPERAND_PID,
        .min_operands = 1,
        .max_operands = 1,
    },
    {
        .id = COMMAND_RUN,
        .name = "run",
        .usage = "run [OPTIONS] -- CMD...",
        .summary = "Record a program from its start",
        .examples = {"heapattach run -o tests.zst -- ./unit-tests --all"},
        .operand = OPERAND_PROGRAM,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    },
    {
        .id = COMMAND_TOP,
        .name = "top",
        .usage = "top [OPTIONS] PID",
        .summary = "Watch a process's heap live",
        .examples = {"heapattach top 4120"},
        .operand = OPERAND_PID,
        .min_operands = 1,
        .max_operands = 1,
    },
    {
        .id = COMMAND_REPORT,
        .name = "report",
        .usage = "report [OPTIONS] TRACE...",
        .summary = "Show what grows, leaks or allocates most",
        .examples = {"heapattach report api.zst", "heapattach report --since warm --by growth --top 5 api.zst",
                     "heapattach report --html api.html api.zst"},
        .operand = OPERAND_TRACE,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    },
    {
        .id = COMMAND_DIFF,
        .name = "diff",
        .usage = "diff [OPTIONS] BEFORE AFTER",
        .summary = "Compare two traces, also of different builds",
        .examples = {"heapattach diff --by peak main.zst branch.zst"},
        .operand = OPERAND_TRACE,
        .min_operands = 2,
        .max_operands = 2,
    },
    {
        .id = COMMAND_CHECK,
        .name = "check",
        .usage = "check [OPTIONS] LIMITS TRACE...",
        .summary = "Fail with status 1 when a trace exceeds a limit",
        .examples = {"heapattach check --since warm --max-growth 1M api.zst",
                     "heapattach check --baseline main.zst --max-peak 10M branch.zst"},
        .operand = OPERAND_TRACE,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    },
    {
        .id = COMMAND_EXPORT,
        .name = "export",
        .usage = "export --format FORMAT -o FILE TRACE...",
        .summary = "Convert traces for other tools",
        .examples = {"heapattach export --format pprof -o heap.pb.gz api.zst",
                     "heapattach export --format folded -o - api.zst | flamegraph.pl >api.svg"},
        .operand = OPERAND_TRACE,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    },
    {0},
};

const struct command *command_find(const char *name)
{
    for (const struct command *command = commands; command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}
