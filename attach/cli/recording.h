/* What the commands that record have in common. */
#pragma once

#include "attach/cli/commands.h"
#include "attach/record/common/options.h"
#include "attach/record/control/reply.h"

struct injection_options injection_options_from(const struct arguments *arguments);
struct inventory_request inventory_request_from(const struct arguments *arguments);

/* Fails on options that do not go together. */
bool recording_options_from(const struct arguments *arguments, struct recording_options *options, struct error *error);

/* Blocks the signals that ask a program to end, and returns a signalfd for them. */
int catch_ending_signals(void);

/* Prints both of its texts, and returns the exit status. */
int print_reply(const struct reply *reply);

/* Leaves a recorder running in a process of its own, and appends what it says once the hooks are live. */
void attach_in_background(const struct arguments *arguments, const struct recording_options *options,
                          struct reply *reply);
