#include "track/channel/chunk_map.h"

_Static_assert(MAX_CHUNKS % SEGMENT_CHUNKS == 0, "the chunks fill whole segments");

/* Each segment is mapped with the first page of the next, from which that one can be mapped without a descriptor. */
enum { SEGMENT_BYTES = SEGMENT_CHUNKS * CHUNK_BYTES, MAPPING_BYTES = SEGMENT_BYTES + PAGE_BYTES };

/* Valgrind cannot extend a mapping without its descriptor, so there a channel is mapped with all of its chunks. */
static _Atomic bool maps_whole_file;

struct channel *channel_map(int fd)
{
    struct channel *channel = pages_map_file(fd, sizeof *channel);
    if (!channel || pages_can_be_mapped_again(channel))
        return channel;
    pages_unmap(channel, sizeof *channel);
    maps_whole_file = true;
    return pages_map_file(fd, CHANNEL_FILE_SIZE);
}

void channel_unmap(struct channel *channel)
{
    pages_unmap(channel, maps_whole_file ? CHANNEL_FILE_SIZE : sizeof *channel);
}

bool chunk_map_extend(struct chunk_map *map, size_t chunk_count)
{
    while (map->chunk_count < chunk_count) {
        size_t index = map->chunk_count / SEGMENT_CHUNKS;
        char *first_page = index ? map->segments[index - 1] + SEGMENT_BYTES : map->channel->first_page_of_chunks;
        if (!(map->segments[index] = maps_whole_file ? first_page : pages_map_again(first_page, MAPPING_BYTES)))
            return false;
        map->chunk_count += SEGMENT_CHUNKS;
    }
    return true;
}

void chunk_map_deinit(struct chunk_map *map)
{
    while (map->chunk_count && !maps_whole_file) {
        map->chunk_count -= SEGMENT_CHUNKS;
        pages_unmap(map->segments[map->chunk_count / SEGMENT_CHUNKS], MAPPING_BYTES);
    }
}
