/* What takes a process's events once they are in order: the raw writer, or the recorder's profile writer. */
#pragma once

#include "track/base/module.h"

#include <stdbool.h>

enum { MAX_EVENTS_AT_ONCE = 512 };

/* No sink is given the last. */
enum event_type { EVENT_ALLOCATE, EVENT_FREE, EVENT_MAP, EVENT_UNMAP, EVENT_SLAB };

struct event {
    uint64_t address, size; /* A free has a size only if it is a resizing in an enclosure. */
    uint64_t stamp;
    uint32_t node;
    uint32_t flags; /* Of a mapping, like the protection. */
    uint16_t slot;  /* Stands for a thread, and is below MAX_THREADS. */
    uint16_t cpu;
    uint8_t type, call, protection;
};

struct sink {
    void (*events)(struct sink *sink, const struct event *events, size_t count);
    /* Defines the next node, counting from 1. `ip` is the return address minus one. */
    void (*node)(struct sink *sink, uint64_t ip, uint32_t parent);
    /* Gives all that are loaded. The last is new, and `replaces` says that it took the place of others.
     * They stay valid until the next call. */
    void (*modules)(struct sink *sink, const struct module *modules, size_t count, bool replaces);
    void (*thread)(struct sink *sink, uint16_t slot, uint32_t tid, const char *name);
    /* Called before the line that starts the next tick, and before the end of the trace. */
    void (*end_tick)(struct sink *sink);
};
