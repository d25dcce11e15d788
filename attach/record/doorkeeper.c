#include "attach/record/doorkeeper.h"

#include "attach/base/memory.h"
#include "track/channel.h"
#include "track/lifeline.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

struct doorkeeper {
    pthread_t thread;
    sem_t is_open;
    atomic_bool is_closing;
    struct lobby *lobby;
    int file, pipe;
    pid_t family;
};

static void *run(void *context)
{
    struct doorkeeper *doorkeeper = context;
    struct lobby *lobby = doorkeeper->lobby;
    struct lifeline lifeline;
    lifeline_hold(&lifeline, &lobby->lifeline);
    sem_post(&doorkeeper->is_open);
    for (uint32_t knocks = lobby->knocks; !doorkeeper->is_closing; knocks = lobby->knocks) {
        for (size_t i = 0; i < LENGTH_OF(lobby->visitors); i++) {
            uint64_t claim = lobby->visitors[i] ? atomic_exchange(&lobby->visitors[i], 0) : 0;
            struct visitor visitor = {doorkeeper->family, (pid_t)(claim >> 32), (int)claim};
            /* A visitor for whom the pipe has no room gives up, and is attached to later. */
            if (claim && write(doorkeeper->pipe, &visitor, sizeof visitor) < 0)
                break;
        }
        futex_wait(&lobby->knocks, knocks, NS_PER_SECOND);
    }
    lifeline_release(&lifeline);
    return NULL;
}

struct doorkeeper *doorkeeper_create(int file, int pipe, pid_t family)
{
    struct doorkeeper *doorkeeper = xcalloc(1, sizeof *doorkeeper);
    doorkeeper->lobby = xchecked(pages_map_file(file, sizeof *doorkeeper->lobby));
    doorkeeper->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
    doorkeeper->pipe = pipe;
    doorkeeper->family = family;
    sem_init(&doorkeeper->is_open, 0, 0);
    if (pthread_create(&doorkeeper->thread, NULL, run, doorkeeper) != 0)
        out_of_memory();
    while (sem_wait(&doorkeeper->is_open) != 0) {
    }
    return doorkeeper;
}

void doorkeeper_destroy(struct doorkeeper *doorkeeper)
{
    if (!doorkeeper)
        return;
    doorkeeper->is_closing = true;
    doorkeeper->lobby->knocks++;
    futex_wake(&doorkeeper->lobby->knocks, INT32_MAX);
    pthread_join(doorkeeper->thread, NULL);
    pages_unmap(doorkeeper->lobby, sizeof *doorkeeper->lobby);
    close(doorkeeper->file);
    free(doorkeeper);
}

bool doorkeeper_is_needed(const struct doorkeeper *doorkeeper)
{
    return lifeline_has_mappings(doorkeeper->file);
}
