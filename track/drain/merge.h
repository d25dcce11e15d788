/* Reads all threads' records from a channel, which it does not trust, and gives a sink the events in causal order. */
#pragma once

#include "track/drain/merge_state.h"

bool merge_init(struct merge *merge, struct channel *channel, struct sink *sink, struct merge_listener listener);
void merge_deinit(struct merge *merge);

/* Looks at what has been published, and says whether there is any of it for merge_read(). */
bool merge_look(struct merge *merge);
void merge_read(struct merge *merge);

/* Reads at least all that was published before the call. */
void merge_catch_up(struct merge *merge);
