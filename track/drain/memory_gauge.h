/* Measures a recorded process's memory through /proc. Runs where the channel is read. */
#pragma once

#include "track/channel/channel.h"

/* Opens /proc/PID/NAME for reading. Returns a descriptor, or a negative number. */
typedef int proc_opener(void *context, const char *name);

/* In bytes. Both are 0 once the process has gone. */
struct memory_use {
    uint64_t resident;
    uint64_t anonymous; /* Resident or swapped, less the library's own. */
};

/* Starts as {open_entry, context}. */
struct memory_gauge {
    proc_opener *open_entry;
    void *context;
    uint64_t gross_anonymous; /* At the latest reading. */
    uint64_t in_own_ranges;   /* The most so far: pages stay, but are not counted while a forked child shares them. */
};

struct memory_use memory_gauge_read(struct memory_gauge *gauge, const struct channel *channel);

/* How much of a range is private memory that is resident or swapped. `pagemap` is the process's open page map. */
uint64_t pagemap_count_anonymous(int pagemap, uint64_t start, uint64_t size);
