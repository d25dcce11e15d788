/* A thread that watches an offer page, and passes on each channel that a process offers there. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct channel_offer {
    pid_t tree;    /* As given to offer_listener_create(). */
    pid_t own_pid; /* In its own pid namespace. Like the descriptor, no more than its claim. */
    int descriptor;
};

/* The file begins with the offer page, and stays the caller's. Each offer is written to the pipe. NULL on failure. */
struct offer_listener *offer_listener_create(int file, int pipe, pid_t tree);
void offer_listener_destroy(struct offer_listener *listener);

/* Whether some process still has the page, such as a daemon that has yet to allocate. */
bool offer_listener_is_needed(const struct offer_listener *listener);
