#include "attach/trace/read_ahead.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PIECES = 4 };

/* A size of 0 is the end, or the failure. */
struct text_piece {
    size_t size;
    uint64_t position;
    char text[INPUT_PIECE_SIZE];
};

struct piece_ring {
    struct input *input;
    sem_t empty, filled;
    bool has_failed;
    struct error error;
    struct text_piece pieces[PIECES];
};

static void *fill(void *context)
{
    struct piece_ring *ring = context;
    for (size_t turn = 0, size = 1; size > 0; turn++) {
        struct text_piece *piece = &ring->pieces[turn % PIECES];
        const char *text;
        TEMP_FAILURE_RETRY(sem_wait(&ring->empty));
        if (input_read(ring->input, &text, &size, &ring->error))
            memcpy(piece->text, text, size);
        else
            ring->has_failed = true;
        piece->size = size;
        piece->position = input_position(ring->input);
        sem_post(&ring->filled);
    }
    return NULL;
}

static bool drain(struct reader *reader, struct piece_ring *ring, read_progress_fn *progress, void *context,
                  struct error *error)
{
    for (size_t turn = 0;; turn++) {
        const struct text_piece *piece = &ring->pieces[turn % PIECES];
        TEMP_FAILURE_RETRY(sem_wait(&ring->filled));
        if (piece->size == 0)
            break;
        if (!reader_feed_from_file(reader, piece->text, piece->size, piece->position, error))
            return false;
        progress(context, piece->position, input_size(ring->input));
        sem_post(&ring->empty);
    }
    if (!ring->has_failed)
        return reader_finish(reader, input_is_cut(ring->input), error);
    *error = ring->error;
    return reader_locate_failure(reader, error);
}

bool reader_read_all(struct reader *reader, struct input *input, read_progress_fn *progress, void *context,
                     struct error *error)
{
    struct piece_ring *ring = xcalloc(1, sizeof *ring);
    ring->input = input;
    sem_init(&ring->empty, 0, PIECES);
    sem_init(&ring->filled, 0, 0);
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, fill, ring);
    bool ok = failure ? error_set(error, "cannot start a thread: %s", strerror(failure))
                      : drain(reader, ring, progress, context, error);
    if (!failure) {
        /* After a malformed line it may be waiting on a pipe that never ends. */
        if (!ok)
            pthread_cancel(thread);
        pthread_join(thread, NULL);
    }
    sem_destroy(&ring->empty);
    sem_destroy(&ring->filled);
    free(ring);
    return ok;
}
