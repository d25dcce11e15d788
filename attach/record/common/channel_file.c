#include "attach/record/common/channel_file.h"

#include "track/channel/chunk_map.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

struct channel *channel_file_map(int fd, struct error *error)
{
    /* A file that can shrink, or one of huge pages, could end us with SIGBUS. */
    struct stat status;
    struct statfs file_system;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0 || status.st_size != CHANNEL_FILE_SIZE ||
        fstatfs(fd, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC) {
        error_set(error, "the process offered memory that is no channel of this version");
        return NULL;
    }
    struct channel *channel = channel_map(fd);
    if (!channel)
        error_set(error, "there is no room to map the memory shared with the process");
    return channel;
}

bool channel_file_answer(int fd, bool is_wanted)
{
    struct error unused;
    struct channel *channel = channel_file_map(fd, &unused);
    bool is_waiting = channel && channel->magic == CHANNEL_MAGIC && channel->state == CHANNEL_OPENED;
    if (is_waiting && !is_wanted) {
        channel->state = CHANNEL_OFF;
        futex_wake(&channel->state, 1);
    }
    channel_unmap(channel);
    return is_waiting;
}

static void free_chunks(struct channel *channel)
{
    size_t size = (BUDGET_CHUNKS + MIN(channel->slot_count, (uint32_t)MAX_THREADS)) * (size_t)CHUNK_BYTES;
    void *chunks = pages_map_again(channel->first_page_of_chunks, size);
    if (chunks)
        madvise(chunks, size, MADV_REMOVE);
    pages_unmap(chunks, size);
}

void channel_file_unmap(struct channel *channel)
{
    if (channel && channel->state != CHANNEL_OPENED)
        free_chunks(channel);
    channel_unmap(channel);
}
