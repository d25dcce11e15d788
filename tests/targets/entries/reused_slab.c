/* One thread's pool moves its slab, and another's is given the old address before that realloc has returned. */
#include "tests/targets/hooking/common.h"

#include <pthread.h>
#include <semaphore.h>

enum { SLAB = 4096, PIECE = 64 };

void *je_malloc(size_t size), *je_realloc(void *block, size_t size);
void je_free(void *block);
void *take_moved(size_t size), *take_plain(size_t size);

static sem_t has_moved, has_taken;
static char *plain_slab;

FRAME void *je_malloc(size_t size)
{
    static char first[SLAB];
    return KEEP(size) ? first : NULL;
}

FRAME void *je_realloc(void *block, size_t size)
{
    static char second[2 * SLAB];
    REQUIRE(block && size && sem_post(&has_moved) == 0 && sem_wait(&has_taken) == 0);
    return second;
}

FRAME void je_free(void *block)
{
    REQUIRE(KEEP(block));
    REQUIRE(getpid() > 0);
}

FRAME void *take_moved(size_t size)
{
    return KEEP(je_realloc(je_malloc(SLAB), SLAB + size));
}

FRAME void *take_plain(size_t size)
{
    static size_t used;
    plain_slab = plain_slab ? plain_slab : je_malloc(SLAB);
    return plain_slab + (used += size);
}

static void *fill_old_address(void *unused)
{
    REQUIRE(sem_wait(&has_moved) == 0);
    for (int i = 0; i < 10; i++)
        KEEP(take_plain(PIECE));
    REQUIRE(sem_post(&has_taken) == 0);
    return unused;
}

static void work(void)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, fill_old_address, NULL) == 0);
    KEEP(take_moved(PIECE));
    REQUIRE(pthread_join(thread, NULL) == 0);
    je_free(KEEP(plain_slab));
    (void)KEEP(0);
}

int main(void)
{
    REQUIRE(sem_init(&has_moved, 0, 0) == 0 && sem_init(&has_taken, 0, 0) == 0);
    return serve(work);
}
