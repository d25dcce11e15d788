/* An error with its context. Functions fill one in and return false or NULL; only the command line prints it. */
#pragma once

#include <stdbool.h>

struct error {
    char message[1024];
    char remedy[512]; /* Empty when there is none. */
};

/* These return false, so that `return error_set(...)` ends a failing function. Formats take %m for errno. */
__attribute__((format(printf, 2, 3))) bool error_set(struct error *error, const char *format, ...);
__attribute__((format(printf, 2, 3))) bool error_set_remedy(struct error *error, const char *format, ...);

/* Puts "CONTEXT: " before the message. */
__attribute__((format(printf, 2, 3))) bool error_add_context(struct error *error, const char *format, ...);
