#include "track/unwind.h"

#include "track/cfi.h"

enum {
    RULE_SET_BITS = 15,
    CACHED_ADDRESS_BITS = RULE_SET_BITS + 32,
    /* A stack pointer further than this from the top of its thread's stack is on some other stack. */
    MAX_STACK_SIZE = 64 << 20,
    MAX_GUESSED_FRAME_SIZE = 1 << 20,
};

/* A word of the stack and the value that it had. */
struct unwind_check {
    const uintptr_t *address;
    uintptr_t value;
};

/* A newly walked frame. */
struct unwind_step {
    uintptr_t sp, ip, fp;
    uintptr_t saved_fp; /* Where it keeps its caller's fp, or 0. */
    bool uses_fp;
};

struct window {
    uintptr_t start, size;
};

extern void *__libc_stack_end; /* NOLINT(bugprone-reserved-identifier) */

/* An entry is the rest of the address above its rule, so that threads share it without a lock. */
static _Alignas(CACHE_LINE) _Atomic uint64_t rules[1 << RULE_SET_BITS][2];

void unwind_forget_rules(void)
{
    /* Only entries in use are written, so untouched pages stay unallocated. */
    for (size_t set = 0; set < 1 << RULE_SET_BITS; set++)
        for (size_t way = 0; way < 2; way++)
            if (atomic_load_explicit(&rules[set][way], memory_order_relaxed))
                atomic_store_explicit(&rules[set][way], 0, memory_order_relaxed);
}

__attribute__((noinline)) static unwind_rule learn_rule(const struct unwinder *unwinder, uintptr_t ip)
{
    if (ip >> CACHED_ADDRESS_BITS || !(ip >> RULE_SET_BITS))
        return RULE_UNSUPPORTED;
    const struct module_layout *module = unwinder->find_module(ip - 1);
    unwind_rule rule = module ? cfi_find_rule(module, ip - 1) : GUESSED_RULE;
    _Atomic uint64_t *set = rules[ip % (1 << RULE_SET_BITS)];
    set[1] = set[0];
    set[0] = ip >> RULE_SET_BITS << 32 | rule;
    return rule;
}

/* Gives 0, which is no kind of rule, for an address in the first pages. */
ALWAYS_INLINE unwind_rule find_rule(const struct unwinder *unwinder, uintptr_t ip)
{
    _Atomic uint64_t *set = rules[ip % (1 << RULE_SET_BITS)];
    uint64_t entry = atomic_load_explicit(&set[0], memory_order_acquire);
    if (LIKELY(entry >> 32 == ip >> RULE_SET_BITS))
        return (unwind_rule)entry;
    entry = atomic_load_explicit(&set[1], memory_order_acquire);
    return entry >> 32 == ip >> RULE_SET_BITS ? (unwind_rule)entry : learn_rule(unwinder, ip);
}

static size_t memory_size(uint32_t depth)
{
    return (depth + 2) * (sizeof(struct frame) + 2 * sizeof(struct unwind_check) + sizeof(struct unwind_step));
}

bool unwinder_init(struct unwinder *unwinder, uint32_t depth, module_finder *find_module)
{
    *unwinder = (struct unwinder){.frames = pages_map(memory_size(depth)), .depth = depth, .find_module = find_module};
    if (!unwinder->frames)
        return false;
    unwinder->checks = (struct unwind_check *)(unwinder->frames + depth + 2);
    unwinder->steps = (struct unwind_step *)(unwinder->checks + 2 * ((size_t)depth + 2));
    unwinder->frames[0].sp = UINTPTR_MAX;
    return true;
}

void unwinder_deinit(struct unwinder *unwinder)
{
    pages_unmap(unwinder->frames, memory_size(unwinder->depth));
    unwinder->frames = NULL;
}

void unwinder_adopt(struct unwinder *unwinder, bool is_first_thread)
{
    unwinder->stack_high = is_first_thread ? (uintptr_t)__libc_stack_end : cpu_thread_pointer();
    unwinder->stack_low = page_start(unwinder->stack_high);
    unwinder->stack_low_is_final = false;
    unwinder_forget_stack(unwinder);
}

ALWAYS_INLINE bool window_holds(struct window window, uintptr_t address)
{
    return address - window.start < window.size;
}

ALWAYS_INLINE struct window own_stack(const struct unwinder *unwinder)
{
    return (struct window){unwinder->stack_low, unwinder->stack_high - unwinder->stack_low};
}

/* Memory that holds the word at the address and can be read. Empty if there is none. */
__attribute__((noinline)) static struct window find_window(struct unwinder *unwinder, uintptr_t address)
{
    /* A guard page ends a stack, so whatever is readable all the way from its top belongs to it. */
    while (!unwinder->stack_low_is_final && address < unwinder->stack_low &&
           unwinder->stack_high - address < MAX_STACK_SIZE) {
        unwinder->stack_low_is_final = !address_is_readable(unwinder->stack_low - PAGE_BYTES);
        unwinder->stack_low -= unwinder->stack_low_is_final ? 0 : PAGE_BYTES;
    }
    if (window_holds(own_stack(unwinder), address))
        return own_stack(unwinder);
    /* A call that is in progress has written to the page that this function runs on. */
    bool is_in_use = page_start(address) == page_start((uintptr_t)__builtin_frame_address(0));
    return (struct window){page_start(address), is_in_use || address_is_readable(address) ? PAGE_BYTES : 0};
}

ALWAYS_INLINE bool read_word(struct unwinder *unwinder, struct window *window, uintptr_t address, uintptr_t *word)
{
    /* Aligned, a word lies on one page. */
    address &= -(uintptr_t)sizeof *word;
    if (UNLIKELY(!window_holds(*window, address)) && !(*window = find_window(unwinder, address)).size)
        return false;
    *word = *(const uintptr_t *)address;
    return true;
}

/* Returns the first word that has changed, or 0. Each is one that a full walk would read next, so it is mapped. */
ALWAYS_INLINE uintptr_t find_change(const struct unwind_check *checks, size_t count)
{
#pragma GCC unroll 4
    for (const struct unwind_check *check = checks + count; check-- != checks;)
        if (UNLIKELY(*check->address != check->value))
            return (uintptr_t)check->address;
    return 0;
}

/* Puts the walked frames on top of the first `kept`. */
ALWAYS_INLINE void push_steps(struct unwinder *unwinder, struct frame *caller, const struct unwind_step *step)
{
    struct unwind_check *checks = unwinder->checks;
    const struct unwind_step *first = unwinder->steps;
    uint32_t check_count = caller->check_count;
    bool needs_fp = caller->needs_fp;
    while (step-- != first) {
        /* The check of fp is always written and only sometimes counted, which saves a branch that is hard to predict.
         */
        checks[check_count] = (struct unwind_check){(const uintptr_t *)step->saved_fp, caller->fp};
        check_count += needs_fp & (step->saved_fp != 0);
        checks[check_count++] = (struct unwind_check){(const uintptr_t *)caller->sp - 1, caller->ip};
        needs_fp = step->uses_fp | (needs_fp & !step->saved_fp);
        *++caller = (struct frame){step->sp, step->ip, step->fp, check_count, needs_fp};
    }
    unwinder->count = (uint32_t)(caller - unwinder->frames);
}

/* The walk met no earlier frame, and `last` is the outermost that it reached. */
static void replace_stack(struct unwinder *unwinder, const struct unwind_step *last, bool is_cut)
{
    struct frame *frame = unwinder->frames;
    if (is_cut)
        *++frame = (struct frame){.sp = UINTPTR_MAX, .ip = CUT_STACK_IP};
    *++frame = (struct frame){last->sp, last->ip, last->fp, 0, is_cut && last->uses_fp};
    push_steps(unwinder, frame, last);
    unwinder->kept = 0;
}

/* The rare frames, whose way outwards the checks cannot express. Returns a stack pointer of 0 on failure. */
__attribute__((noinline)) static struct registers step_specially(struct unwinder *unwinder,
                                                                 const struct unwind_step *from, unwind_rule rule)
{
    struct window window = own_stack(unwinder);
    struct registers to;
    if (RULE_KIND(rule) == RULE_SIGNAL && read_word(unwinder, &window, from->sp + SIGNAL_FRAME_IP, &to.ip) &&
        read_word(unwinder, &window, from->sp + SIGNAL_FRAME_SP, &to.sp) &&
        read_word(unwinder, &window, from->sp + SIGNAL_FRAME_FP, &to.fp)) {
        unwinder->passed_signal_frame = true;
        to.ip++;
        return to;
    }
    if (RULE_KIND(rule) == RULE_REALIGNED && read_word(unwinder, &window, from->fp - RULE_OFFSET(rule), &to.sp) &&
        to.sp > from->sp && read_word(unwinder, &window, from->fp, &to.fp) &&
        read_word(unwinder, &window, to.sp - 8, &to.ip))
        return to;
    return (struct registers){0};
}

void unwinder_walk(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    struct window window = own_stack(unwinder);
    struct frame *known = unwinder->frames + unwinder->reusable_count;
    struct unwind_step *step = unwinder->steps, *const last_step = step + unwinder->depth - 1;
    bool reusable = true, is_cut = true;

    for (;; step++) {
        while (known->sp < sp)
            known--;
        if (known->sp == sp && known->ip == ip && (!known->needs_fp || known->fp == fp)) {
            size_t kept = (size_t)(known - unwinder->frames);
            uintptr_t change = find_change(unwinder->checks, known->check_count);
            if (LIKELY(!change && kept <= (size_t)(last_step - step) + 1)) {
                push_steps(unwinder, known, step);
                unwinder->kept = (uint32_t)kept;
                unwinder->reusable_count = reusable ? unwinder->count : (uint32_t)kept;
                return;
            }
            /* The frames that lead to the changed word would fail the same check. */
            while (known->sp <= change || (!change && known != unwinder->frames))
                known--;
        }

        unwind_rule rule = find_rule(unwinder, ip);
        *step = (struct unwind_step){sp, ip, fp, 0, RULE_KIND(rule) != RULE_FROM_SP};
        if (UNLIKELY(RULE_KIND(rule) == RULE_OUTERMOST || step == last_step)) {
            is_cut = RULE_KIND(rule) != RULE_OUTERMOST;
            reusable &= !is_cut;
            break;
        }
        if (UNLIKELY(RULE_KIND(rule) - RULE_FROM_SP > RULE_GUESS - RULE_FROM_SP)) {
            struct registers caller = step_specially(unwinder, step, rule);
            if (!caller.sp || caller.sp >> CACHED_ADDRESS_BITS)
                break;
            ip = caller.ip, sp = caller.sp, fp = caller.fp;
            reusable = false;
            continue;
        }

        uintptr_t cfa = sp + RULE_OFFSET(rule);
        if (RULE_KIND(rule) != RULE_FROM_SP) {
            cfa = fp + RULE_OFFSET(rule);
            if (UNLIKELY(cfa <= sp || fp % sizeof fp ||
                         (RULE_KIND(rule) == RULE_GUESS && fp - sp > MAX_GUESSED_FRAME_SIZE)))
                break;
            /* A guess may have led to memory that is gone by the time of a check. */
            reusable &= RULE_KIND(rule) != RULE_GUESS || window_holds(own_stack(unwinder), cfa - 8);
        }
        if (UNLIKELY(!read_word(unwinder, &window, cfa - 8, &ip)))
            break;
        if (RULE_SAVED_FP(rule) != 0) {
            step->saved_fp = cfa - RULE_SAVED_FP(rule);
            if (UNLIKELY(!read_word(unwinder, &window, step->saved_fp, &fp)))
                break;
        }
        if (UNLIKELY(ip < PAGE_BYTES)) {
            /* Some runtimes end a stack with a return address of 0. */
            is_cut = ip || RULE_KIND(rule) == RULE_GUESS;
            break;
        }
        sp = cfa;
    }
    /* Nothing describes the loader's entry point, but nothing can lie beyond it either. */
    is_cut &= (uintptr_t)__libc_stack_end - step->sp >= 2 * sizeof sp;
    replace_stack(unwinder, step, is_cut);
    unwinder->reusable_count = reusable ? unwinder->count : 0;
}
