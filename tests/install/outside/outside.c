/* Records one block of its own into outside.trace. */
#include <heapattach.h>
#include <stdlib.h>

static void *volatile block;

int main(void)
{
    if (heapattach_start("outside.trace") != 0)
        return 1;
    block = malloc(4321);
    heapattach_stop();
    return 0;
}
