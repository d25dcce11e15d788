/*
 * Unwinds the calling thread's stack by cached rules. It walks only until it meets a frame of the thread's previous
 * stack, and then checks that the words which led outwards from there are unchanged. Runs in the target.
 * docs/unwinding.md has a worked example.
 */
#pragma once

#include "track/format/trace_format.h"
#include "track/target/rule_cache.h"
#include "track/target/stack_window.h"

struct unwind_frame {
    uintptr_t sp;
    uintptr_t ip; /* The return address; after a signal, the interrupted address plus one. */
};

struct unwinder {
    /* The latest stack, outermost first, from frames[1] to frames[count]. The first `kept` were in the one before. */
    struct unwind_frame *frames;
    uint32_t count, kept;
    uint32_t reusable_count; /* How many of them the next walk may join. */
    uint32_t depth;
    uint32_t outermost;                 /* The first real frame: 2 in a cut stack. */
    uint32_t anchor, walks_near_anchor; /* The frame that the latest walks have all ended near, and their number. */
    bool passed_signal_frame;
    bool expects_fp; /* The latest walk needed it. */

    uint16_t *hints;       /* By stack pointer: the frame that may have it. */
    struct fp_need *needs; /* These two by frame. */
    uintptr_t *fps;
    struct unwind_check *checks;
    struct unwind_step *steps;
    struct own_stack stack;
    uintptr_t first_stack_top;
    module_finder *find_module;
};

size_t unwinder_memory_size(uint32_t depth);

/* Keeps the innermost `depth` frames of a stack. Takes over zeroed pages of that size, and unmaps them in the end. */
void unwinder_init(struct unwinder *unwinder, void *pages, uint32_t depth, module_finder *find_module);
void unwinder_deinit(struct unwinder *unwinder);

/* Gives the unwinder to the calling thread. Takes the top of its stack, and that of the process's first thread. */
void unwinder_adopt(struct unwinder *unwinder, uintptr_t stack_top, uintptr_t first_stack_top);

void unwinder_walk(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t fp);

static inline void unwinder_forget_stack(struct unwinder *unwinder)
{
    unwinder->reusable_count = 0;
}
