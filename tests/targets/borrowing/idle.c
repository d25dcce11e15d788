/* Answers each line with "alive". It builds against any C library. */
#include "common.h"

int main(void)
{
    say("ready");
    while (hear())
        say("alive");
}
