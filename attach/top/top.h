/* The live view: follows a trace while it is written, and shows it on the terminal. */
#pragma once

#include "attach/base/error.h"
#include "attach/trace/input.h"

struct symbol_cache;

struct top_options {
    struct input *input;
    struct symbol_cache *symbols; /* For a raw trace. */
    int quit_fd;                  /* The view ends when this becomes readable. */
    bool has_joined, color;

    void *context;
    bool (*is_recording)(void *context);
    bool (*mark)(void *context, const char *label);
};

bool top_check_terminal(struct error *error);

/* Returns when the user quits, with the terminal as it was. */
bool top_run(const struct top_options *options, struct error *error);
