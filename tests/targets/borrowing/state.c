/* Spins with every kind of state that a borrowed thread has to keep. On SIGUSR1 it checks it all and says "intact". */
#include "common.h"

#include <dlfcn.h>
#include <fenv.h>
#include <signal.h>
#include <stdint.h>

enum { VECTOR_WORDS = 16 * 4 };

static volatile sig_atomic_t stop;
static uint64_t vectors_in[VECTOR_WORDS], vectors_out[VECTOR_WORDS];
static char alternate_stack[1 << 16];

static void end_spin(int signal)
{
    stop = signal;
}

#define EACH_VECTOR(instruction) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction "\n.endr\n"
#define EACH_REGISTER(instruction) ".irp r,rbx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15\n" instruction "\n.endr\n"
#define EACH_RED_WORD(instruction) ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16\n" instruction "\n.endr\n"

/* Returns 0 if the general registers, the direction flag and the red zone all kept their values. */
uint64_t spin(uint64_t pattern);
/* clang-format off */
__asm__(".text\nspin:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rdi, %rax\n"
        EACH_VECTOR("vmovdqu vectors_in+32*\\n(%rip), %ymm\\n")
        EACH_REGISTER("mov %rax, %\\r")
        EACH_RED_WORD("mov %rax, -8*\\n(%rsp)")
        "xor %ecx, %ecx; std\n"
        "1: cmpl $0, stop(%rip); je 1b\n"
        EACH_VECTOR("vmovdqu %ymm\\n, vectors_out+32*\\n(%rip)")
        EACH_REGISTER("xor %rax, %\\r; or %\\r, %rcx")
        EACH_RED_WORD("mov -8*\\n(%rsp), %rdx; xor %rax, %rdx; or %rdx, %rcx")
        "pushf; pop %rax; cld; not %rax; and $0x400, %eax; or %rcx, %rax\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret\n");
/* clang-format on */

__attribute__((used)) static const void *const used_by_spin[] = {(const void *)&stop, vectors_in, vectors_out};

int main(void)
{
    for (size_t i = 0; i < VECTOR_WORDS; i++)
        vectors_in[i] = UINT64_C(0x9e3779b97f4a7c15) * (i + 1);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = sizeof alternate_stack}, NULL);
    signal(SIGUSR1, end_spin);
    fesetround(FE_UPWARD);
    REQUIRE(!dlopen("/no/such/plugin.so", RTLD_NOW));
    say("ready");
    errno = EDOM;

    REQUIRE(spin(UINT64_C(0x0123456789abcdef)) == 0);

    REQUIRE(errno == EDOM);
    REQUIRE(memcmp(vectors_in, vectors_out, sizeof vectors_in) == 0);
    REQUIRE(fegetround() == FE_UPWARD && (__builtin_ia32_stmxcsr() >> 3 & FE_TOWARDZERO) == FE_UPWARD);
    const char *message = dlerror();
    REQUIRE(message && strstr(message, "/no/such/plugin.so"));
    stack_t stack;
    REQUIRE(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == alternate_stack && !stack.ss_flags);
    sigprocmask(SIG_SETMASK, NULL, &mask);
    for (int number = 1; number < NSIG; number++)
        REQUIRE(sigismember(&mask, number) == (number == SIGUSR2));
    say("intact");
}
