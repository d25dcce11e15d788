/* Calls each of a table of functions, which the test writes in assembly, and says a hash of all that they leave. */
#include "tests/targets/hooking/common.h"

enum { SAVED_REGISTERS = 6 };

extern void *const functions[];

/* Sets the registers that a function must keep, calls it with (size, 2, 3, 4, 5, 6), and stores them again. */
uint64_t call_checked(void *function, size_t size, uint64_t saved[SAVED_REGISTERS]);

int main(void)
{
    for (say("ready"); hear();) {
        uint64_t hash = 0;
        for (size_t i = 0; functions[i]; i++) {
            uint64_t saved[SAVED_REGISTERS] = {11, 12, 13, 14, 15, 16};
            hash = hash * 31 + call_checked(functions[i], 1000 + i, saved);
            for (size_t j = 0; j < SAVED_REGISTERS; j++)
                REQUIRE(saved[j] == 11 + j);
        }
        dprintf(STDOUT_FILENO, "%lx\n", hash);
    }
    return 0;
}
