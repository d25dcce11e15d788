/* One side's mappings of a channel's chunks. They are made as needed, since all of them would take 136 MiB. */
#pragma once

#include "track/channel/channel.h"

enum { SEGMENT_CHUNKS = 128 };

/* Maps a channel's file up to its chunks. Returns NULL on failure. */
struct channel *channel_map(int fd);
void channel_unmap(struct channel *channel);

/* Starts as {channel}. One thread at a time may extend it, while others use it. */
struct chunk_map {
    struct channel *channel;
    _Atomic size_t chunk_count; /* That are mapped. */
    char *segments[MAX_CHUNKS / SEGMENT_CHUNKS];
};

/* Maps at least the first `chunk_count` chunks, or fails for lack of address space. */
bool chunk_map_extend(struct chunk_map *map, size_t chunk_count);

/* Leaves the channel itself mapped. */
void chunk_map_deinit(struct chunk_map *map);

/* Positions count words from the start of chunk 0. Returns what to index with a position in this chunk. */
static inline uint64_t *chunk_map_words(const struct chunk_map *map, uint64_t chunk)
{
    size_t segment = chunk / SEGMENT_CHUNKS;
    return (uint64_t *)((uintptr_t)map->segments[segment] - segment * SEGMENT_CHUNKS * CHUNK_BYTES);
}
