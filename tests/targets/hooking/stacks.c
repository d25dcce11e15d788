/* stacks MODE: allocates from stacks that are hard to unwind. */
#include "tests/targets/hooking/chains.h"

#include <glob.h>
#include <regex.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

enum { STACK_SIZE = 256 << 10 };

FRAME static void allocate(void)
{
    free(KEEP(malloc(801)));
    __asm__ volatile("");
}

static void *map_stack(void)
{
    return mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void end_chain(const struct link *link)
{
    free(KEEP(malloc(801)));
    (void)KEEP(link);
}

static void *chains_on_other_stack(void *unused)
{
    REQUIRE(sigaltstack(&(stack_t){.ss_sp = map_stack(), .ss_size = STACK_SIZE}, NULL) == 0);
    run_chains(2, 2000, end_chain);
    return unused;
}

static void chains(void)
{
    run_chains(1, 5000, end_chain);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, chains_on_other_stack, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static int compare(const void *left, const void *right)
{
    allocate();
    return memcmp(left, right, 1);
}

static void libc(void)
{
    char text[2000] = "the quick brown fox jumps over the lazy dog";
    regex_t pattern;
    regmatch_t matches[4];
    REQUIRE(regcomp(&pattern, "(([a-z]+) )*(j[a-z]{2,5}|x+)s? over", REG_EXTENDED) == 0);
    REQUIRE(regexec(&pattern, text, LENGTH_OF(matches), matches, 0) == 0);
    qsort(text, 300, 5, compare);
    REQUIRE(glob("/usr/*/lib*", 0, NULL, &(glob_t){0}) == 0);
}

FRAME static void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    if (depth % 2500 == 0)
        allocate();
    __asm__ volatile("");
}

static void deep(void)
{
    descend(10000);
}

static void run_fiber(void)
{
    run_chains(3, 10, end_chain);
}

/* The stack is gone before the next allocation. */
static void run_as_fiber(void (*function)(void), void *stack)
{
    ucontext_t fiber, home;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    fiber.uc_link = &home;
    makecontext(&fiber, function, 0);
    swapcontext(&home, &fiber);
    munmap(stack, STACK_SIZE);
}

static void fibers(void)
{
    for (int i = 0; i < 100; i++) {
        run_as_fiber(run_fiber, map_stack());
        allocate();
    }
}

static char *segment;

/* As programs that grow their stack on demand do it: only fp leads back from the segment. */
__attribute__((naked, noinline)) static void follow_on(__attribute__((unused)) const struct link *link,
                                                       __attribute__((unused)) char *top)
{
    __asm__("push %rbp; .cfi_adjust_cfa_offset 8; .cfi_offset %rbp, -16; mov %rsp, %rbp; .cfi_def_cfa_register %rbp;"
            "mov %rsi, %rsp; call *(%rdi); leave; .cfi_def_cfa %rsp, 8; ret");
}

static void run_on_segment(void)
{
    follow_on((const struct link[]){{with_fp_a, 0}, {end_chain, 0}}, segment + STACK_SIZE);
    __asm__ volatile("");
}

/* The inner frames are the same each time, while the stack that held the outer ones is gone. */
static void segments(void)
{
    segment = mmap(NULL, 101 * (size_t)STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 1; i <= 100; i++)
        run_as_fiber(run_on_segment, segment + i * STACK_SIZE);
}

static void (*call_with_fp)(void (*function)(void), uintptr_t fp);

static void call_with_junk(void)
{
    uint64_t seed = 4;
    uintptr_t junk[512], here = (uintptr_t)junk;
    for (int round = 0; round < 1000; round++) {
        for (size_t i = 0; i < LENGTH_OF(junk); i++) {
            const uintptr_t choices[] = {0,
                                         -(uintptr_t)8,
                                         1UL << 47,
                                         here + random_below(&seed, 1 << 21),
                                         here + 8 * (uintptr_t)random_below(&seed, LENGTH_OF(junk)),
                                         (uintptr_t)with_alloca_a + random_below(&seed, 2000),
                                         (uintptr_t)qsort + random_below(&seed, 100000)};
            junk[i] = choices[random_below(&seed, LENGTH_OF(choices))];
        }
        call_with_fp(allocate, *KEEP(&junk[0]));
    }
}

/* The junk looks like two frames, and the second lies in memory that is gone when the same junk comes again. */
FRAME static void call_with_stale_frames(uintptr_t return_address, uintptr_t *outside)
{
    uintptr_t stale[2] = {(uintptr_t)outside, return_address};
    outside[1] = return_address;
    for (int round = 0; round < KEEP(2); round++) {
        call_with_fp(allocate, (uintptr_t)KEEP(&stale[0]));
        mprotect(outside, STACK_SIZE, PROT_NONE);
    }
}

static uintptr_t address_in_frame_with_fp;

FRAME static void note_caller(const struct link *link)
{
    address_in_frame_with_fp = (uintptr_t)__builtin_return_address(0);
    (void)link;
}

static void *call_from_lower_stack(void *outside)
{
    with_alloca_a((const struct link[]){{NULL, 16}, {note_caller, 0}});
    call_with_stale_frames(address_in_frame_with_fp, outside);
    return NULL;
}

static void generated(void)
{
    /* push %rbp; mov %rsi, %rbp; call *%rdi; pop %rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xf5, 0xff, 0xd7, 0x5d, 0xc3};
    call_with_fp = memcpy(map_stack(), code, sizeof code);
    REQUIRE(mprotect(call_with_fp, STACK_SIZE, PROT_READ | PROT_EXEC) == 0);
    call_with_junk();

    char *one = map_stack(), *other = map_stack();
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, one < other ? one : other, STACK_SIZE);
    REQUIRE(pthread_create(&thread, &attributes, call_from_lower_stack, one < other ? other : one) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
}

/* Calls function(argument) from a frame that is based on bx. */
#define CALL_FROM_BX_FRAME(name, description_of_saved_bx, instructions)                                \
    __attribute__((naked, noinline)) static uintptr_t name(__attribute__((unused)) uintptr_t argument, \
                                                           __attribute__((unused)) void *function)     \
    {                                                                                                  \
        __asm__("push %rbx; .cfi_adjust_cfa_offset 8;" description_of_saved_bx "; mov %rsp, %rbx;"     \
                ".cfi_def_cfa_register %rbx; and $-64, %rsp; push %rbx; push %rbx;" instructions       \
                "; mov (%rsp), %rsp; pop %rbx; .cfi_def_cfa %rsp, 8; .cfi_restore %rbx; ret");         \
    }

CALL_FROM_BX_FRAME(call_from_bx_frame, ".cfi_offset %rbx, -16", "call *%rsi")
CALL_FROM_BX_FRAME(call_hiding_bx, "", "call *%rsi")
CALL_FROM_BX_FRAME(call_with_junk_in_bx, ".cfi_offset %rbx, -16", "mov %rdi, %rbx; call *%rsi")
CALL_FROM_BX_FRAME(trap_in_bx_frame, ".cfi_offset %rbx, -16", "int3; nop")

static void allocate_in_handler(int number)
{
    (void)number;
    allocate();
}

/* No function of the program has saved bx, so only the hook or the signal frame has it. */
static void bx(void)
{
    signal(SIGTRAP, allocate_in_handler);
    for (int round = 0; round < KEEP(2); round++) {
        free((void *)call_from_bx_frame(803, malloc));
        free((void *)call_from_bx_frame((uintptr_t) "text", strdup));
        free((void *)call_hiding_bx(803, malloc));
        trap_in_bx_frame(0, NULL);
    }
}

/* Its CFA is far from bx, so the bx of an inner frame would lead to a word that it has filled with a false caller. */
__attribute__((naked, noinline)) static void call_far_from_bx(__attribute__((unused)) uintptr_t argument,
                                                              __attribute__((unused)) void *function,
                                                              __attribute__((unused)) void *inner)
{
    __asm__("push %rbx; .cfi_offset %rbx, -16; .rept 8; push %rdx; .endr; mov %rsp, %rbx; .cfi_def_cfa %rbx, 80;"
            "call *%rdx; add $64, %rsp; pop %rbx; .cfi_def_cfa %rsp, 8; .cfi_restore %rbx; ret");
}

static void lost_bx(void)
{
    call_far_from_bx(0, allocate, call_hiding_bx);
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    const uintptr_t junk[] = {0, -(uintptr_t)8, -(uintptr_t)24, 1UL << 47, here + 1, here - 4096, here + (1 << 30)};
    for (size_t i = 0; i < LENGTH_OF(junk); i++)
        call_with_junk_in_bx(junk[i], allocate);
}

FRAME static void afterwards(void)
{
    for (int i = 0; i < 1000; i++)
        KEEP(malloc(802));
}

/* The remaining modes need the lockless allocator. */
static sigjmp_buf escape;
static volatile sig_atomic_t interruptions, handler_jumps;

static void interrupt(int number)
{
    interruptions++;
    if (handler_jumps)
        siglongjmp(escape, number);
    free(KEEP(malloc(100)));
}

static void set_timer(suseconds_t interval)
{
    signal(SIGALRM, interval ? interrupt : SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, interval}, {0, interval}}, NULL);
}

static void handlers(void)
{
    size_t rounds = 0;
    for (set_timer(200); interruptions < 500; rounds++)
        allocate();
    set_timer(0);
    dprintf(STDERR_FILENO, "%zu %d\n", rounds, interruptions);
}

static void jumps(void)
{
    handler_jumps = true;
    if (!sigsetjmp(escape, 1))
        set_timer(200);
    while (interruptions < 500)
        allocate();
    set_timer(0);
    afterwards();
}

static void *allocate_until_cancelled(void *started)
{
    allocate();
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (*(volatile bool *)started = true;;)
        allocate();
}

static void cancellations(void)
{
    for (int i = 0; i < 30; i++) {
        pthread_t thread;
        bool started = false;
        REQUIRE(pthread_create(&thread, NULL, allocate_until_cancelled, &started) == 0);
        while (!*KEEP(&started))
            sched_yield();
        REQUIRE(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0);
    }
    afterwards();
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        {"chains", chains},
        {"libc", libc},
        {"deep", deep},
        {"fibers", fibers},
        {"segments", segments},
        {"generated", generated},
        {"bx", bx},
        {"lost_bx", lost_bx},
        {"handlers", handlers},
        {"jumps", jumps},
        {"cancellations", cancellations},
        {0},
    };
    REQUIRE(argc == 2);
    return serve(find_mode(modes, argv[1])->run);
}
