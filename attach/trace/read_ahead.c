#include "attach/trace/read_ahead.h"

#include "attach/trace/parser.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PIECES = 4 };

/* A size of 0 is the end, or the failure. */
struct piece {
    size_t size;
    uint64_t position;
    char text[INPUT_PIECE_SIZE];
};

struct ring {
    struct input *input;
    sem_t empty, filled;
    bool has_failed;
    struct error error;
    struct piece pieces[PIECES];
};

static void *fill(void *context)
{
    struct ring *ring = context;
    for (size_t turn = 0, size = 1; size > 0; turn++) {
        struct piece *piece = &ring->pieces[turn % PIECES];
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

static bool drain(struct reader *reader, struct ring *ring, read_progress_fn *progress, void *context,
                  struct error *error)
{
    for (size_t turn = 0;; turn++) {
        const struct piece *piece = &ring->pieces[turn % PIECES];
        TEMP_FAILURE_RETRY(sem_wait(&ring->filled));
        if (piece->size == 0)
            break;
        reader->stored_bytes = piece->position;
        if (!reader_take_text(reader, piece->text, piece->size, error))
            return false;
        progress(context, piece->position, input_size(ring->input));
        sem_post(&ring->empty);
    }
    if (!ring->has_failed)
        return reader_finish(reader, input_is_cut(ring->input), error);
    *error = ring->error;
    return reader->line_number > 0 && error_add_context(error, "line %" PRIu64, reader->line_number + 1);
}

bool reader_read_all(struct reader *reader, struct input *input, read_progress_fn *progress, void *context,
                     struct error *error)
{
    struct ring *ring = xcalloc(1, sizeof *ring);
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
