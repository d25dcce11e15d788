#include "track/unwind.h"

#include "track/cfi.h"

enum {
    RULE_SET_BITS = 15,
    CACHED_ADDRESS_BITS = RULE_SET_BITS + 32,
    /* A stack pointer further than this from the top of its thread's stack is on some other stack. */
    MAX_STACK_SIZE = 64 << 20,
    MAX_GUESSED_FRAME_SIZE = 1 << 20,
    HINT_COUNT = 512,
};

/* A word of the stack and the value that it had. */
struct unwind_check {
    const uintptr_t *address;
    uintptr_t value;
};

/* A newly walked frame. */
struct unwind_step {
    uintptr_t sp, ip;
    const uintptr_t *fp; /* Where an inner frame has saved it. */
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
    return HINT_COUNT * sizeof(uint16_t) +
           (depth + 2) * (sizeof(struct frame) + 2 * sizeof(struct unwind_check) + sizeof(struct unwind_step));
}

bool unwinder_init(struct unwinder *unwinder, uint32_t depth, module_finder *find_module)
{
    *unwinder = (struct unwinder){.hints = pages_map(memory_size(depth)), .depth = depth, .find_module = find_module};
    if (!unwinder->hints)
        return false;
    unwinder->frames = (struct frame *)(unwinder->hints + HINT_COUNT);
    unwinder->checks = (struct unwind_check *)(unwinder->frames + depth + 2);
    unwinder->steps = (struct unwind_step *)(unwinder->checks + 2 * ((size_t)depth + 2));
    return true;
}

void unwinder_deinit(struct unwinder *unwinder)
{
    pages_unmap(unwinder->hints, memory_size(unwinder->depth));
    unwinder->hints = NULL;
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

/* Addresses are aligned, so a word lies on one page. */
ALWAYS_INLINE bool can_read(struct unwinder *unwinder, struct window *window, uintptr_t address)
{
    return LIKELY(window_holds(*window, address)) || (*window = find_window(unwinder, address)).size;
}

ALWAYS_INLINE bool read_word(struct unwinder *unwinder, struct window *window, uintptr_t address, uintptr_t *word)
{
    if (UNLIKELY(!can_read(unwinder, window, address)))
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

ALWAYS_INLINE uint16_t *frame_hint(const struct unwinder *unwinder, uintptr_t sp)
{
    return &unwinder->hints[sp / 16 % HINT_COUNT];
}

/* Puts the steps before `outer` on top of the frame that it has become. */
ALWAYS_INLINE void push_steps(struct unwinder *unwinder, size_t index, const struct unwind_step *outer)
{
    struct frame *const frames = unwinder->frames;
    struct unwind_check *const checks = unwinder->checks;
    size_t check_count = frames[index].check_count;
    bool needs_fp = frames[index].needs_fp;
    for (const struct unwind_step *step = outer, *first = unwinder->steps; step-- != first; outer = step) {
        /* The check of fp is always written and only sometimes counted, which saves a branch that is hard to predict.
         */
        bool saves_fp = step->fp != outer->fp;
        checks[check_count] = (struct unwind_check){outer->fp, *outer->fp};
        check_count += needs_fp & saves_fp;
        checks[check_count++] = (struct unwind_check){(const uintptr_t *)outer->sp - 1, outer->ip};
        needs_fp = step->uses_fp | (needs_fp & !saves_fp);
        frames[++index] = (struct frame){step->sp, step->ip, *step->fp, (uint32_t)check_count, needs_fp};
        *frame_hint(unwinder, step->sp) = (uint16_t)index;
    }
    unwinder->count = (uint32_t)index;
}

/* The walk met no earlier frame, and `last` is the outermost that it reached. */
__attribute__((noinline)) static void replace_stack(struct unwinder *unwinder, const struct unwind_step *last,
                                                    bool is_cut)
{
    /* Nothing describes the loader's entry point, but nothing can lie beyond it either. */
    is_cut &= (uintptr_t)__libc_stack_end - last->sp >= 2 * sizeof last->sp;
    size_t index = is_cut ? 2 : 1;
    unwinder->frames[1] = (struct frame){.ip = CUT_STACK_IP};
    unwinder->frames[index] = (struct frame){last->sp, last->ip, *last->fp, 0, is_cut && last->uses_fp};
    *frame_hint(unwinder, last->sp) = (uint16_t)index;
    push_steps(unwinder, index, last);
    unwinder->kept = 0;
}

/* The rare frames, whose way outwards the checks cannot express. Fills in the step after `from`. */
__attribute__((noinline)) static bool step_specially(struct unwinder *unwinder, struct unwind_step *from,
                                                     unwind_rule rule)
{
    struct window window = own_stack(unwinder);
    struct unwind_step *to = from + 1;
    if (RULE_KIND(rule) == RULE_SIGNAL) {
        to->fp = (const uintptr_t *)(from->sp + SIGNAL_FRAME_FP);
        if (!read_word(unwinder, &window, from->sp + SIGNAL_FRAME_IP, &to->ip) ||
            !read_word(unwinder, &window, from->sp + SIGNAL_FRAME_SP, &to->sp))
            return false;
        unwinder->passed_signal_frame = true;
        to->ip++;
    } else {
        to->fp = (const uintptr_t *)*from->fp;
        if (RULE_KIND(rule) != RULE_REALIGNED || *from->fp % sizeof to->sp ||
            !read_word(unwinder, &window, *from->fp - RULE_OFFSET(rule), &to->sp) || to->sp <= from->sp ||
            to->sp % sizeof to->sp || !read_word(unwinder, &window, to->sp - 8, &to->ip))
            return false;
    }
    return to->sp % sizeof to->sp == 0 && can_read(unwinder, &window, (uintptr_t)to->fp);
}

void unwinder_walk(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t first_fp)
{
    struct window window = own_stack(unwinder);
    struct unwind_step *step = unwinder->steps, *const last_step = step + unwinder->depth - 1;
    const uintptr_t *fp = &first_fp;
    uintptr_t changed = 0; /* The frames that lead to this word would fail its check again. */
    bool reusable = true, is_cut = true;

    for (;; step++) {
        step->sp = sp;
        step->ip = ip;
        step->fp = fp;
        size_t index = *frame_hint(unwinder, sp);
        const struct frame *known = &unwinder->frames[index];
        if (!((known->sp ^ sp) | (known->ip ^ ip) | (index > unwinder->reusable_count) | (sp <= changed)) &&
            !((known->fp ^ *fp) & -(uintptr_t)known->needs_fp)) {
            changed = LIKELY(index <= (size_t)(last_step - step) + 1)
                          ? find_change(unwinder->checks, known->check_count)
                          : UINTPTR_MAX;
            if (LIKELY(!changed)) {
                push_steps(unwinder, index, step);
                unwinder->kept = (uint32_t)index;
                unwinder->reusable_count = reusable ? unwinder->count : (uint32_t)index;
                return;
            }
        }

        unwind_rule rule = find_rule(unwinder, ip);
        uintptr_t cfa = sp + RULE_OFFSET(rule);
        step->uses_fp = false;
        if (UNLIKELY(RULE_KIND(rule) != RULE_FROM_SP || step == last_step)) {
            step->uses_fp = true;
            if (UNLIKELY(RULE_KIND(rule) == RULE_OUTERMOST || step == last_step)) {
                is_cut = RULE_KIND(rule) != RULE_OUTERMOST;
                reusable &= !is_cut;
                break;
            }
            if (UNLIKELY(RULE_KIND(rule) != RULE_FROM_FP && RULE_KIND(rule) != RULE_GUESS)) {
                if (!step_specially(unwinder, step, rule))
                    break;
                ip = step[1].ip, sp = step[1].sp, fp = step[1].fp;
                reusable = false;
                continue;
            }
            cfa = *fp + RULE_OFFSET(rule);
            if (UNLIKELY(cfa <= sp || cfa % sizeof cfa ||
                         (RULE_KIND(rule) == RULE_GUESS && *fp - sp > MAX_GUESSED_FRAME_SIZE)))
                break;
            /* A guess may have led to memory that is gone by the time of a check. */
            reusable &= RULE_KIND(rule) != RULE_GUESS || window_holds(own_stack(unwinder), cfa - 8);
        }

        uintptr_t saved_fp = RULE_SAVED_FP(rule);
        if (UNLIKELY(!can_read(unwinder, &window, cfa - saved_fp - (saved_fp ? 0 : 8)) ||
                     !read_word(unwinder, &window, cfa - 8, &ip)))
            break;
        if (UNLIKELY(ip < PAGE_BYTES)) {
            /* Some runtimes end a stack with a return address of 0. */
            is_cut = ip || RULE_KIND(rule) == RULE_GUESS;
            break;
        }
        uintptr_t is_saved = -(uintptr_t)(saved_fp != 0);
        fp = (const uintptr_t *)(((cfa - saved_fp) & is_saved) | ((uintptr_t)fp & ~is_saved));
        sp = cfa;
    }
    /* Frames beyond a wrong guess can lead out of the thread's stack, to memory that may be gone by the next walk. */
    reusable &= !window_holds(own_stack(unwinder), unwinder->steps->sp) || step->sp <= unwinder->stack_high;
    replace_stack(unwinder, step, is_cut);
    unwinder->reusable_count = reusable ? unwinder->count : 0;
}
