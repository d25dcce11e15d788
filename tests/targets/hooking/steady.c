/* steady THREADS: each thread allocates and frees for each line of input, and the program itself never grows. */
#include "tests/targets/hooking/common.h"

#include <pthread.h>

static pthread_barrier_t barrier;

FRAME static void allocate_at_depth(int depth)
{
    if (depth)
        allocate_at_depth(depth - 1);
    else
        free(KEEP(malloc(100)));
    (void)KEEP(depth);
}

static void *run(void *unused)
{
    /* Touches the stack that the hooks will need too. */
    allocate_at_depth(700);
    for (;;) {
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        allocate_at_depth(5);
    }
    return unused;
}

static void work(void)
{
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    unsigned count = (unsigned)atoi(argv[1]);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 64 << 10);
    pthread_barrier_init(&barrier, NULL, count + 1);
    for (pthread_t thread; count--;)
        REQUIRE(pthread_create(&thread, &attributes, run, NULL) == 0);
    pthread_barrier_wait(&barrier);
    return serve(work);
}
