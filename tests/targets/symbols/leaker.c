/* Each line of input, "first" or "second", leaks a block in the function of that name, through an inlined call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *volatile sink;

static inline __attribute__((always_inline)) void inlined(size_t size)
{
    sink = malloc(size);
}

__attribute__((noinline)) static void first(void)
{
    inlined(100);
}

__attribute__((noinline)) static void second(void)
{
    inlined(200);
}

int main(void)
{
    /* Nothing else may be allocated after "ready", or the files would be read before a test has changed them. */
    static char input[64];
    setvbuf(stdin, input, _IOFBF, sizeof input);
    setlinebuf(stdout);
    puts("ready");
    for (char line[32]; fgets(line, sizeof line, stdin); puts("done"))
        (strcmp(line, "first\n") == 0 ? first : second)();
    return 0;
}
