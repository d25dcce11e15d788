/* Starts threads that are never joined, and some that are, and takes blocks that malloc maps. */
#include "tests/targets/hooking/common.h"

static void *do_nothing(void *unused)
{
    return unused;
}

FRAME static void start(pthread_t *thread, size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    REQUIRE(pthread_create(thread, &attributes, do_nothing, NULL) == 0);
}

FRAME static void forget_thread(void)
{
    pthread_t thread;
    start(&thread, 1 << 20);
    KEEP(0);
}

static void work(void)
{
    for (int i = 0; i < 10; i++) {
        forget_thread();
        /* Too large for libc to keep. */
        pthread_t thread;
        start(&thread, 64 << 20);
        pthread_join(thread, NULL);
        KEEP(realloc(KEEP(malloc(40 << 20)), 80 << 20));
    }
}

int main(void)
{
    return serve(work);
}
