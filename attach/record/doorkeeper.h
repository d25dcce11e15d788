/* A thread that keeps a lobby open, and passes on each process that comes to it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct visitor {
    pid_t family;  /* As given to doorkeeper_create(). */
    pid_t own_pid; /* In its own pid namespace. Like the descriptor, no more than its claim. */
    int descriptor;
};

/* The file begins with the lobby, and stays the caller's. Each struct visitor is written to the pipe. */
struct doorkeeper *doorkeeper_create(int file, int pipe, pid_t family);
void doorkeeper_destroy(struct doorkeeper *doorkeeper);

/* Whether some process still has the lobby, such as a daemon that has yet to allocate. */
bool doorkeeper_is_needed(const struct doorkeeper *doorkeeper);
