#include "track/channel_status.h"

#include "track/stream.h"

const char *channel_failure(const struct channel *channel, uint32_t state)
{
    (void)channel;
    if (state == CHANNEL_ABANDONED)
        return "the recorder made no progress for a second, so the target went on without it";
    return state == CHANNEL_ON ? NULL : MERGE_CORRUPT;
}

const char *channel_warning(const struct channel *channel)
{
    uint32_t warnings = channel->magic == CHANNEL_MAGIC ? channel->warnings : 0;
    if (warnings & WARNING_TOO_MANY_DEFINITIONS)
        return "the process has more allocators than can be hooked";
    return warnings & WARNING_UNHOOKED_SLOT ? "some calls to the allocator could not be hooked" : NULL;
}
