/* Has a malloc that says "blocked" and waits for a file named "go". Answers each line with "alive". */
#include "common.h"

void *__libc_malloc(size_t size);

static bool armed;

void *malloc(size_t size)
{
    if (armed) {
        armed = false;
        say("blocked");
        while (access("go", F_OK) != 0)
            usleep(1000);
    }
    return __libc_malloc(size);
}

int main(void)
{
    armed = true;
    say("ready");
    while (hear())
        say("alive");
}
