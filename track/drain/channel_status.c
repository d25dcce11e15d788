#include "track/drain/channel_status.h"

const char *channel_failure(const struct channel *channel, uint32_t state)
{
    if (channel->magic != CHANNEL_MAGIC)
        return CHANNEL_CORRUPT;
    switch (state) {
    case CHANNEL_ON:
        return NULL;
    case CHANNEL_ABANDONED:
        return "the recorder made no progress for a second, so the target went on without it";
    case CHANNEL_TOO_SLOW:
        return "the recorder held the target up again and again, so the target went on without it";
    case CHANNEL_OUT_OF_MEMORY:
        return "the target came near its limit on address space or data, and the rest was left to it";
    case CHANNEL_SANDBOXED:
        return "the target set up a seccomp sandbox that may forbid the system calls that recording needs";
    case CHANNEL_WITHOUT_CLOCK:
        return "the target turned off its access to the CPU's clock (PR_SET_TSC), which recording needs";
    default:
        return CHANNEL_CORRUPT;
    }
}

const char *channel_warning(const struct channel *channel)
{
    static const struct {
        enum channel_warning warning;
        const char *text;
    } texts[] = {
        {WARNING_FALSE_SIZE, "an argument that --hook-alloc names seems to be no size, so those blocks were left out; "
                             "give the right one as FUNCTION:N, or a fixed size as FUNCTION=SIZE"},
        {WARNING_TOO_MANY_DEFINITIONS, "the process has more allocators than can be hooked"},
        {WARNING_UNHOOKED_SLOT, "some calls to the allocator could not be hooked"},
        {WARNING_AUDITED_CALLS, "LD_AUDIT or LD_PROFILE watches the program's calls, and keeps some from the hooks"},
        {WARNING_LATE_ALLOCATOR, "a plugin brought an allocator of its own, whose first calls could not be seen"},
        {WARNING_TOO_MANY_MODULES, "the process has more than 4,096 modules, and the later ones cannot be followed"},
    };
    uint32_t warnings = channel->magic == CHANNEL_MAGIC ? channel->warnings : 0;
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (warnings & texts[i].warning)
            return texts[i].text;
    return NULL;
}
