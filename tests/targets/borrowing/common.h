/* What the targets of the tests of attaching share. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

#define REQUIRE(condition)                                                            \
    do {                                                                              \
        if (!(condition)) {                                                           \
            dprintf(STDOUT_FILENO, "line %d: %s failed: %m\n", __LINE__, #condition); \
            _exit(1);                                                                 \
        }                                                                             \
    } while (0)

struct mode {
    const char *name;
    void (*run)(void);
};

static inline const struct mode *find_mode(const struct mode *modes, const char *name)
{
    for (; modes->name && strcmp(modes->name, name) != 0; modes++)
        ;
    REQUIRE(modes->name);
    return modes;
}

static inline void say(const char *line)
{
    char text[64];
    int length = snprintf(text, sizeof text, "%s\n", line);
    REQUIRE(write(STDOUT_FILENO, text, (size_t)length) == length);
}

/* Waits for an empty line. Returns false at the end of the input. */
static inline bool hear(void)
{
    char byte;
    ssize_t count = read(STDIN_FILENO, &byte, 1);
    REQUIRE(count >= 0);
    return count;
}

static inline void start_thread(void *(*run)(void *), const pthread_attr_t *attributes)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, attributes, run, NULL) == 0);
}
