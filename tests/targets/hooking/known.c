/* known THREADS: each thread makes the same known allocations. The tests find the lines by their comments. */
#include "tests/targets/hooking/team.h"

FRAME static void churn(void)
{
    for (int i = 0; i < 5000; i++)
        free(KEEP(malloc(24))); /* churn */
}

static inline __attribute__((always_inline)) void *make_node(void)
{
    return KEEP(calloc(3, 16)); /* make_node */
}

FRAME static void leak(void)
{
    for (int i = 0; i < 300; i++)
        make_node(); /* leak */
}

FRAME static void grow(void)
{
    void *block = NULL;
    for (size_t size = 100; size <= 1000; size += 100)
        block = KEEP(realloc(block, size)); /* grow */
    free(block);
}

FRAME static void hold(void)
{
    void *blocks[50];
    for (int i = 0; i < KEEP(50); i++)
        blocks[i] = KEEP(malloc(4000)); /* hold */
    team_meet();
    for (int i = 0; i < 50; i++)
        free(blocks[i]);
}

FRAME static void work(size_t member)
{
    churn();
    grow();
    leak(); /* work */
    hold();
    (void)KEEP(member);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    return team_serve((unsigned)atoi(argv[1]), work);
}
