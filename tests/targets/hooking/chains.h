/*
 * Random chains of calls through every kind of frame. Each differs little from the one before, so that a stack pointer
 * and a return address often come back with other frames around them, while the old frames' words are still there.
 */
#pragma once

#include "tests/targets/hooking/common.h"

#include <alloca.h>
#include <signal.h>

enum { CHAIN_LENGTH = 12 };

struct link {
    void (*call)(const struct link *link);
    size_t room;
};

static inline __attribute__((always_inline)) void follow(const struct link *link)
{
    link[1].call(link + 1);
    __asm__ volatile("");
}

/* Checking a stack reads where return addresses used to be, and a sanitizer may have put a red zone there since. */
#define BARE_FRAME FRAME __attribute__((no_sanitize("address")))

/* Twins have frames of the same size at other addresses. */
#define TWINS(name, body)                                    \
    BARE_FRAME static void name##_a(const struct link *link) \
    {                                                        \
        body;                                                \
        follow(link);                                        \
    }                                                        \
    BARE_FRAME static void name##_b(const struct link *link) \
    {                                                        \
        body;                                                \
        follow(link);                                        \
    }

TWINS(small, )
TWINS(large, char unwritten[40]; KEEP(&unwritten[0]))
TWINS(with_fp, KEEP(__builtin_frame_address(0)))
TWINS(with_alloca, KEEP(alloca(link->room)))
TWINS(aligned, _Alignas(64) char wide[64]; KEEP(&wide[0]))
TWINS(realigned, _Alignas(64) char wide[64]; KEEP(&wide[0]); KEEP(alloca(link->room)))

/* Between the frame that needs fp and the one that allocates, this one keeps junk there. */
__attribute__((naked, noinline)) static void borrowing_fp(__attribute__((unused)) const struct link *link)
{
    __asm__("push %rbp; .cfi_adjust_cfa_offset 8; .cfi_offset %rbp, -16; mov 8(%rdi), %rbp; add $16, %rdi;"
            "call *(%rdi); pop %rbp; .cfi_adjust_cfa_offset -8; .cfi_restore %rbp; ret");
}

/* The same for bx. */
__attribute__((naked, noinline)) static void borrowing_bx(__attribute__((unused)) const struct link *link)
{
    __asm__("push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16; mov 8(%rdi), %rbx; add $16, %rdi;"
            "call *(%rdi); pop %rbx; .cfi_adjust_cfa_offset -8; .cfi_restore %rbx; ret");
}

/* Its frame is based on bx, like those of the loader's trampolines, and varies in size. */
__attribute__((naked, noinline)) static void based_on_bx(__attribute__((unused)) const struct link *link)
{
    __asm__("push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16; mov %rsp, %rbx; .cfi_def_cfa_register %rbx;"
            "sub 8(%rdi), %rsp; and $-64, %rsp; add $16, %rdi; call *(%rdi);"
            "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa %rsp, 8; .cfi_restore %rbx; ret");
}

/* The same with a frame pointer in the aligned part. The escape says that the caller's fp is stored at fp. */
__attribute__((naked, noinline)) static void based_on_bx_with_fp(__attribute__((unused)) const struct link *link)
{
    __asm__("push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset %rbx, -16; mov %rsp, %rbx; .cfi_def_cfa_register %rbx;"
            "and $-64, %rsp; push 8(%rbx); push %rbp; mov %rsp, %rbp; .cfi_escape 0x10, 6, 2, 0x76, 0;"
            "add $16, %rdi; call *(%rdi); pop %rbp; .cfi_restore %rbp;"
            "mov %rbx, %rsp; pop %rbx; .cfi_def_cfa %rsp, 8; .cfi_restore %rbx; ret");
}

static const struct link *signalled_link;

static void follow_in_handler(int number)
{
    (void)number;
    follow(signalled_link);
}

FRAME static void through_signal(const struct link *link)
{
    signalled_link = link;
    KEEP(raise(SIGUSR1));
}

static void run_chains(uint64_t seed, size_t count, void (*leaf)(const struct link *link))
{
    static void (*const calls[])(const struct link *) = {
        through_signal, realigned_a,  realigned_b, based_on_bx, based_on_bx_with_fp, aligned_a, aligned_b,
        small_a,        small_b,      large_a,     large_b,     with_fp_a,           with_fp_b, with_alloca_a,
        with_alloca_b,  borrowing_fp, borrowing_bx};
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = follow_in_handler, .sa_flags = SA_NODEFER | SA_ONSTACK}, NULL);
    struct link chain[CHAIN_LENGTH + 1];
    for (size_t i = 0; i < CHAIN_LENGTH; i++)
        chain[i] = (struct link){small_a, 16};
    chain[CHAIN_LENGTH].call = leaf;
    for (size_t round = 0; round < count; round++) {
        struct link *one = &chain[random_below(&seed, CHAIN_LENGTH)],
                    *other = &chain[random_below(&seed, CHAIN_LENGTH)];
        /* The first five kinds are never reused, so they are kept rare. */
        uint32_t first = random_below(&seed, 8) ? 5 : 0;
        if (random_below(&seed, 2)) {
            *one = (struct link){calls[first + random_below(&seed, LENGTH_OF(calls) - first)],
                                 16 + 16 * (size_t)random_below(&seed, 6)};
        } else {
            struct link swapped = *one;
            *one = *other;
            *other = swapped;
        }
        chain->call(chain);
    }
}
