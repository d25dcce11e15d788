/* Spins inside a restartable sequence, and fails if it is ever there without the kernel knowing. Ends on SIGUSR1. */
#include "common.h"

#include <signal.h>
#include <stddef.h>
#include <sys/rseq.h>

static volatile sig_atomic_t stop;

static void end_spin(int signal)
{
    stop = signal;
}

int main(void)
{
    REQUIRE(__rseq_size > 0);
    signal(SIGUSR1, end_spin);
    say("ready");
    ptrdiff_t current = __rseq_offset + (ptrdiff_t)offsetof(struct rseq, rseq_cs);
    while (!stop) {
        /* clang-format off */
        __asm__ goto(".pushsection .data; .balign 32; 4: .long 0, 0; .quad 1f, 2f - 1f, 3f; .popsection\n"
                     "lea 4b(%%rip), %%rax; mov %%rax, %%fs:(%0)\n"
                     "1: cmpq $0, %%fs:(%0); jne 1b\n"
                     "2: jmp %l[forgotten]\n"
                     ".long %c1\n"
                     "3:"
                     : : "r"(current), "i"(RSEQ_SIG) : "rax", "memory" : forgotten);
        /* clang-format on */
    }
    say("intact");
    return 0;
forgotten:
    say("the sequence was not aborted");
    return 1;
}
