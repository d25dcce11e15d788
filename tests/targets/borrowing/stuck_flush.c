/* One thread holds the list of streams for good, in an fflush that waits for stdin. Answers each line with "alive". */
#include "common.h"

static void *flush_all(void *unused)
{
    fflush(NULL);
    return unused;
}

int main(void)
{
    flockfile(stdin);
    start_thread(flush_all, NULL);
    say("ready");
    while (hear())
        say("alive");
    _exit(0);
}
