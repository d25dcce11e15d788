/* Gets a session's process hooked and its channel on: by attaching, or by taking the offer that it has made. */
#pragma once

#include "attach/entries/coverage.h"
#include "attach/record/session/setup.h"
#include "track/channel/alive_flag.h"

/* The caller fills in the first four, and zeroes the rest. */
struct connection {
    const struct session_context *context;
    const struct session_setup *setup;
    struct memory_lines *memory_lines;
    const atomic_bool *cancel;

    struct channel *channel;
    struct alive_flag alive_flag;
    struct stamp_clock clock;
    uint64_t pause_us;
    struct coverage coverage;
    int plan_count;
    bool lacks_names;                /* The latest plan failed for a function that the user has named. */
    struct offer_listener *listener; /* With --children. The caller takes it. */
};

/* These run on the session's thread, whose life the channel's alive flag follows. Close it either way. */
bool connection_open(struct connection *connection, struct error *error);
void connection_close(struct connection *connection);
