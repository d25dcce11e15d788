#include "attach/record/children/offer_listener.h"

#include "attach/base/memory.h"
#include "attach/base/thread.h"
#include "track/channel.h"
#include "track/lifeline.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

struct offer_listener {
    pthread_t thread;
    sem_t is_open;
    atomic_bool is_closing;
    struct lobby *lobby;
    int file, pipe;
    pid_t tree;
};

static void *run(void *context)
{
    struct offer_listener *listener = context;
    struct lobby *lobby = listener->lobby;
    struct lifeline lifeline;
    lifeline_hold(&lifeline, &lobby->lifeline);
    sem_post(&listener->is_open);
    for (uint32_t knocks = lobby->knocks; !listener->is_closing; knocks = lobby->knocks) {
        for (size_t i = 0; i < LENGTH_OF(lobby->visitors); i++) {
            uint64_t claim = lobby->visitors[i] ? atomic_exchange(&lobby->visitors[i], 0) : 0;
            struct channel_offer offer = {listener->tree, (pid_t)(claim >> 32), (int)claim};
            /* A process whose offer finds no room in the pipe gives up, and is attached to later. */
            if (claim && write(listener->pipe, &offer, sizeof offer) < 0)
                break;
        }
        futex_wait(&lobby->knocks, knocks, NS_PER_SECOND);
    }
    lifeline_release(&lifeline);
    return NULL;
}

static void release(struct offer_listener *listener)
{
    pages_unmap(listener->lobby, sizeof *listener->lobby);
    close(listener->file);
    free(listener);
}

struct offer_listener *offer_listener_create(int file, int pipe, pid_t tree)
{
    struct offer_listener *listener = xcalloc(1, sizeof *listener);
    listener->lobby = pages_map_file(file, sizeof *listener->lobby);
    listener->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    listener->pipe = pipe;
    listener->tree = tree;
    sem_init(&listener->is_open, 0, 0);
    if (!listener->lobby || listener->file < 0 || thread_start(&listener->thread, THREAD_STACK, run, listener) != 0) {
        release(listener);
        return NULL;
    }
    while (sem_wait(&listener->is_open) != 0) {
    }
    return listener;
}

void offer_listener_destroy(struct offer_listener *listener)
{
    if (!listener)
        return;
    listener->is_closing = true;
    listener->lobby->knocks++;
    futex_wake(&listener->lobby->knocks, INT32_MAX);
    pthread_join(listener->thread, NULL);
    release(listener);
}

bool offer_listener_is_needed(const struct offer_listener *listener)
{
    return lifeline_has_mappings(listener->file);
}
