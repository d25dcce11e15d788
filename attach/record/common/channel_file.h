/* Maps a channel that a target has made, after checking that the target cannot use it against us. */
#pragma once

#include "attach/base/error.h"
#include "track/channel/channel.h"

/* The descriptor stays the caller's. */
struct channel *channel_file_map(int fd, struct error *error);

/* Whether the file is a channel whose process waits for a recorder. If it is not wanted, that wait is ended. */
bool channel_file_answer(int fd, bool is_wanted);

/* Also frees the buffers' memory, which a child of the target may keep mapped for as long as it lives. */
void channel_file_unmap(struct channel *channel);
