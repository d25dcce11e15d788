#include "attach/record/children/offer_listener.h"

#include "attach/base/memory.h"
#include "attach/base/thread.h"
#include "track/channel/alive_flag.h"
#include "track/channel/channel.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

struct offer_listener {
    pthread_t thread;
    sem_t is_open;
    atomic_bool is_closing;
    struct offer_page *offer_page;
    int file, pipe;
    pid_t tree;
};

static void *run(void *context)
{
    struct offer_listener *listener = context;
    struct offer_page *offer_page = listener->offer_page;
    struct alive_flag alive_flag;
    alive_flag_hold(&alive_flag, &offer_page->alive_flag);
    sem_post(&listener->is_open);
    for (uint32_t offer_count = offer_page->offer_count; !listener->is_closing; offer_count = offer_page->offer_count) {
        for (size_t i = 0; i < LENGTH_OF(offer_page->offers); i++) {
            uint64_t claim = offer_page->offers[i] ? atomic_exchange(&offer_page->offers[i], 0) : 0;
            struct channel_offer offer = {listener->tree, (pid_t)(claim >> 32), (int)claim};
            /* A process whose offer finds no room in the pipe gives up, and is attached to later. */
            if (claim && write(listener->pipe, &offer, sizeof offer) < 0)
                break;
        }
        futex_wait(&offer_page->offer_count, offer_count, NS_PER_SECOND);
    }
    alive_flag_release(&alive_flag);
    return NULL;
}

static void release(struct offer_listener *listener)
{
    pages_unmap(listener->offer_page, sizeof *listener->offer_page);
    close(listener->file);
    free(listener);
}

struct offer_listener *offer_listener_create(int file, int pipe, pid_t tree)
{
    struct offer_listener *listener = xcalloc(1, sizeof *listener);
    listener->offer_page = pages_map_file(file, sizeof *listener->offer_page);
    listener->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    listener->pipe = pipe;
    listener->tree = tree;
    sem_init(&listener->is_open, 0, 0);
    if (!listener->offer_page || listener->file < 0 ||
        thread_start(&listener->thread, THREAD_STACK, run, listener) != 0) {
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
    listener->offer_page->offer_count++;
    futex_wake(&listener->offer_page->offer_count, INT32_MAX);
    pthread_join(listener->thread, NULL);
    release(listener);
}

bool offer_listener_is_needed(const struct offer_listener *listener)
{
    return alive_flag_has_mappings(listener->file);
}
