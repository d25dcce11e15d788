/* The pages that hold pads. They last for ever, since a thread may be in one at any time. This needs the load lock. */
#pragma once

#include "track/channel/entry_plan.h"

struct pad {
    const struct planned_entry *entry;
    struct pad_words words;
};

/* Whether the entry's page is, or has now become, ours, and has room for it. */
bool pads_reserve(const struct planned_entry *entry);

/* Puts these into their pages, all of which have been reserved. */
bool pads_install(const struct pad *pads, size_t count);
