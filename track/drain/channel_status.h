/* Puts into words what the library has reported in a channel. Runs where the channel is read. */
#pragma once

#include "track/channel/channel.h"

#define CHANNEL_CORRUPT "the target overwrote the memory that it shares with the recorder"

/* Why the target no longer records, or NULL while `state` is CHANNEL_ON. */
const char *channel_failure(const struct channel *channel, uint32_t state);

/* What the library says that it has missed, or NULL. */
const char *channel_warning(const struct channel *channel);
