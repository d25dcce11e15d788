/* Decodes one thread's records for the merge. */
#pragma once

#include "track/drain/merge_state.h"

struct stream {
    uint64_t position;
    uint64_t chunk;
    const uint64_t *words;    /* What to index with a position in that chunk. */
    uint64_t safe_head, head; /* From the first and the second look. */
    uint64_t stamp, next_stamp;
    struct thread_stack stack;
    uint16_t slot, cpu;
    bool is_behind; /* Catching up has not reached `safe_head` yet. */
};

/* Takes a chunk's number from the target. Sets the merge's failure if that cannot be read. */
bool stream_enter_chunk(struct merge *merge, struct stream *stream, uint64_t chunk);

/* Stops at the safe head, or before a stamp later than `last_stamp`. */
void stream_read(struct merge *merge, struct stream *stream, uint64_t last_stamp);

/* The stamp of the stream's next record, or an earlier one. */
uint64_t stream_peek(const struct stream *stream);

/* Gives the sink the events that have been decoded so far. */
void streams_flush_events(struct merge *merge);
