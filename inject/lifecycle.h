/* Begins and ends a recording in the target: from the opening of a channel to its release. */
#pragma once

#include "track/channel/channel.h"

/* These return a negative errno on failure. */

/* Makes a channel, and returns its descriptor. */
long lifecycle_open(void);

/* These hook the program for the channel that this thread opened, or release it. They need the load lock. */
long lifecycle_prepare_entries(bool may_write_code);
long lifecycle_start(bool is_program_start);
long lifecycle_stop(void);

/* Before the program starts: opens a channel, offers it on the offer page, and starts if a recorder takes it. */
void lifecycle_start_through(struct offer_page *offer_page);
