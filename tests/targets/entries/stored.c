/* stored MODE: reaches the allocator through pointers that were stored before the attach. */
#include "tests/targets/hooking/common.h"

#include <dlfcn.h>
#include <search.h>
#include <stdatomic.h>

static struct {
    void *(*malloc)(size_t);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void (*free)(void *);
} volatile stored;
static pthread_key_t key;
static _Atomic unsigned long rounds;

FRAME static void calls(void)
{
    stored.free(stored.malloc(301));
    stored.free(malloc(302));
    free(stored.calloc(3, 101));
    stored.free(stored.realloc(stored.realloc(NULL, 304), 300005));
}

static void compare(void)
{
    calls();
    REQUIRE(stored.free == KEEP(&free) && stored.malloc == KEEP(&malloc));
    REQUIRE(stored.free == dlsym(RTLD_DEFAULT, "free"));
}

static int compare_addresses(const void *left, const void *right)
{
    return (left > right) - (left < right);
}

FRAME static void *keep_for_thread(void *unused)
{
    pthread_setspecific(key, KEEP(malloc(305)));
    return unused;
}

/* libc is the allocator, and here it calls the stored pointer too. */
FRAME static void from_libc(void)
{
    void *tree = NULL;
    tsearch(KEEP(malloc(306)), &tree, compare_addresses);
    tdestroy(tree, stored.free);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, keep_for_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void *call_for_ever(void *unused)
{
    for (size_t size = 1;; size = size % 2000 + 7, rounds++) {
        char *block = stored.calloc(size, 1);
        REQUIRE(block[size - 1] == 0);
        block[0] = 'x';
        block = stored.realloc(block, size + 99);
        REQUIRE(block[0] == 'x');
        stored.free(block);
        stored.free(stored.malloc(size));
        if (rounds % 256 == 0)
            usleep(1);
    }
    return unused;
}

static void await_rounds(void)
{
    for (unsigned long first = rounds; rounds - first < 100;)
        usleep(100);
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        {"calls", calls}, {"compare", compare}, {"from_libc", from_libc}, {"busy", await_rounds}, {0}};
    REQUIRE(argc == 2 && pthread_key_create(&key, free) == 0);
    stored.malloc = malloc;
    stored.calloc = calloc;
    stored.realloc = realloc;
    stored.free = free;
    for (int i = 0; i < 3 && strcmp(argv[1], "busy") == 0; i++)
        start_thread(call_for_ever, NULL);
    return serve(find_mode(modes, argv[1])->run);
}
