/* threads MODE THREADS COUNT: allocates on many threads. */
#include "tests/targets/hooking/team.h"

#include <stdatomic.h>

static size_t count;
static void *_Atomic shelf[64];
static pthread_key_t key;

/* Each round is one allocation. Whichever thread comes next reallocates or frees the block. */
static void trade(size_t member)
{
    uint64_t random = member;
    for (size_t round = 0; round < count; round++) {
        void *block = atomic_exchange(&shelf[random_below(&random, LENGTH_OF(shelf))], NULL);
        size_t size = 16 + 40 * (size_t)random_below(&random, 4);
        if (random_below(&random, 2)) {
            block = realloc(block, size);
        } else {
            free(block);
            block = malloc(size);
        }
        free(atomic_exchange(&shelf[random_below(&random, LENGTH_OF(shelf))], block));
    }
    team_meet();
    for (size_t i = 0; member == 0 && i < LENGTH_OF(shelf); i++)
        free(atomic_exchange(&shelf[i], NULL));
}

static void churn(size_t member)
{
    for (size_t round = 0; round < count; round++)
        free(KEEP(malloc(32 + member % 2)));
}

FRAME static void destroy_value(void *value)
{
    free(KEEP(malloc(602)));
    free(value);
}

FRAME static void *live_briefly(void *unused)
{
    pthread_setspecific(key, KEEP(malloc(601)));
    return unused;
}

static void come_and_go(size_t member)
{
    for (size_t round = 0; round < count; round++) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, live_briefly, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    (void)member;
}

FRAME static void *pass_on(void *inherited)
{
    free(inherited);
    return KEEP(malloc(603));
}

/* No block is temporary: each is freed by the next thread. */
static void relay(size_t member)
{
    void *block = NULL;
    for (size_t round = 0; round < count; round++) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, pass_on, block) == 0 && pthread_join(thread, &block) == 0);
    }
    (void)member;
}

FRAME static void *ask(void)
{
    return KEEP(malloc(604));
}

FRAME static void *answer(void)
{
    return KEEP(malloc(604));
}

/* Nor here, though both threads free the address that they last allocated: the other has had it in between. */
static void converse(size_t member)
{
    for (size_t turn = 0; turn < count; turn++) {
        if (turn % 2 == member) {
            free(shelf[0]);
            shelf[0] = member ? answer() : ask();
        }
        team_meet();
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*work)(size_t member);
    } modes[] = {
        {"trade", trade}, {"churn", churn}, {"come_and_go", come_and_go}, {"relay", relay}, {"converse", converse}};
    REQUIRE(argc == 4 && pthread_key_create(&key, destroy_value) == 0);
    count = strtoul(argv[3], NULL, 10);
    for (size_t i = 0; i < LENGTH_OF(modes); i++)
        if (strcmp(argv[1], modes[i].name) == 0)
            return team_serve((unsigned)atoi(argv[2]), modes[i].work);
    return 1;
}
