/* hungry as|data MIB: limits itself to that much more than it has, and then obeys lines of "take MIB" or "threads N".
 */
#include "tests/targets/hooking/common.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { STACK_SIZE = 32 << 10, MOST_THREADS = 1000 };

static sem_t go, done;

static void *allocate_when_told(void *unused)
{
    /* Before the limit, so that the allocator needs nothing later. */
    free(KEEP(malloc(100)));
    sem_post(&done);
    sem_wait(&go);
    free(KEEP(malloc(100)));
    sem_post(&done);
    pause();
    return unused;
}

static void set_limit(bool is_data, size_t mib)
{
    size_t size, data;
    REQUIRE(fscanf(fopen("/proc/self/statm", "r"), "%zu %*u %*u %*u %*u %zu", &size, &data) == 2);
    rlim_t limit = (is_data ? data : size) * (size_t)getpagesize() + (mib << 20);
    REQUIRE(setrlimit(is_data ? RLIMIT_DATA : RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (int i = 0; i < MOST_THREADS; i++)
        REQUIRE(pthread_create(&(pthread_t){0}, &attributes, allocate_when_told, NULL) == 0 && sem_wait(&done) == 0);
    set_limit(strcmp(argv[1], "data") == 0, strtoul(argv[2], NULL, 10));
    char order[16];
    int count;
    for (say("ready"); scanf("%15s %d", order, &count) == 2; say("done"))
        while (count--)
            REQUIRE(strcmp(order, "take") == 0 ? KEEP(malloc(1 << 20)) != NULL
                                               : sem_post(&go) == 0 && sem_wait(&done) == 0);
}
