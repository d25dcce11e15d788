#include "track/target/unwind.h"

enum {
    MAX_GUESSED_FRAME_SIZE = 1 << 20,
    HINT_COUNT = 512,
    MAX_HOP = 6,
    WALKS_BEFORE_HOPPING = 24,
};

/* Where a frame pointer that unwinding relied on was saved, and its value. */
struct unwind_check {
    const uintptr_t *address;
    uintptr_t value;
};

/* Besides return addresses, a frame's callers depend on the first `check_count` checks, and maybe on its own fp. */
struct fp_need {
    uint16_t check_count;
    uint16_t needs_own_fp;
};

/* A newly walked frame. */
struct unwind_step {
    uintptr_t sp, ip;
    const uintptr_t *fp; /* Where an inner frame has saved it. */
    bool uses_fp;
};

size_t unwinder_memory_size(uint32_t depth)
{
    size_t per_frame = sizeof(struct unwind_frame) + sizeof(struct unwind_check) + sizeof(struct unwind_step) +
                       sizeof(uintptr_t) + sizeof(struct fp_need);
    return whole_pages(HINT_COUNT * sizeof(uint16_t) + (depth + 2) * per_frame);
}

void unwinder_init(struct unwinder *unwinder, void *pages, uint32_t depth, module_finder *find_module)
{
    *unwinder = (struct unwinder){.hints = pages, .depth = depth, .find_module = find_module};
    unwinder->frames = (struct unwind_frame *)(unwinder->hints + HINT_COUNT);
    unwinder->steps = (struct unwind_step *)(unwinder->frames + depth + 2);
    unwinder->checks = (struct unwind_check *)(unwinder->steps + depth + 2);
    unwinder->fps = (uintptr_t *)(unwinder->checks + depth + 2);
    unwinder->needs = (struct fp_need *)(unwinder->fps + depth + 2);
    unwinder->outermost = 1;
}

void unwinder_deinit(struct unwinder *unwinder)
{
    /* Forgotten first, or a child that another thread forks meanwhile would unmap them again. */
    void *pages = unwinder->hints;
    unwinder->hints = NULL;
    pages_unmap(pages, unwinder_memory_size(unwinder->depth));
}

void unwinder_adopt(struct unwinder *unwinder, uintptr_t stack_top, uintptr_t first_stack_top)
{
    unwinder->stack = (struct own_stack){.low = page_start(stack_top), .high = stack_top};
    unwinder->first_stack_top = first_stack_top;
    unwinder_forget_stack(unwinder);
}

/* Checks that a remembered frame still has the same callers. Returns 0, or the address just above a changed word. */
ALWAYS_INLINE uintptr_t find_change(const struct unwinder *unwinder, size_t index)
{
    /* This may read where the old callers were though they are gone, which is safe only on the thread's own stack. */
    const struct unwind_frame *frame = unwinder->frames + index, *const outermost =
                                                                     unwinder->frames + unwinder->outermost;
#pragma GCC unroll 4
    while (frame-- != outermost)
        if (UNLIKELY(cpu_return_address(frame->sp) != frame->ip))
            return frame->sp;
    for (const struct unwind_check *check = unwinder->checks + unwinder->needs[index].check_count;
         check-- != unwinder->checks;)
        if (UNLIKELY(*check->address != check->value))
            return (uintptr_t)(check->address + 1);
    return 0;
}

/* The same for any stack. It stops at the first change, so it reads only words that a full walk would read too. */
static uintptr_t find_change_in_order(const struct unwinder *unwinder, size_t index)
{
    for (; index != unwinder->outermost; index--) {
        const struct unwind_frame *caller = &unwinder->frames[index - 1];
        size_t check_count = unwinder->needs[index - 1].check_count;
        const struct unwind_check *check = &unwinder->checks[check_count];
        if (cpu_return_address(caller->sp) != caller->ip ||
            (unwinder->needs[index].check_count != check_count && *check->address != check->value))
            return caller->sp;
    }
    return 0;
}

ALWAYS_INLINE uint16_t *frame_hint(uint16_t *hints, uintptr_t sp)
{
    return &hints[sp / STACK_ALIGNMENT % HINT_COUNT];
}

/* The step `outer` has turned out to be frames[index]. Appends the steps that were walked before it, as its callees. */
ALWAYS_INLINE void push_steps(struct unwinder *unwinder, size_t index, const struct unwind_step *outer, bool follows_fp)
{
    struct unwind_frame *const frames = unwinder->frames;
    struct fp_need *const needs = unwinder->needs, need = needs[index];
    uint16_t *const hints = unwinder->hints;
    for (const struct unwind_step *step = outer, *first = unwinder->steps; step-- != first; outer = step) {
        frames[++index] = (struct unwind_frame){step->sp, step->ip};
        *frame_hint(hints, step->sp) = (uint16_t)index;
        if (follows_fp) {
            /* The check is always written and only sometimes counted, which saves a branch that is hard to predict. */
            bool saves_fp = step->fp != outer->fp;
            unwinder->checks[need.check_count] = (struct unwind_check){outer->fp, *outer->fp};
            need.check_count = (uint16_t)(need.check_count + (need.needs_own_fp & saves_fp));
            need.needs_own_fp = (uint16_t)(step->uses_fp | (need.needs_own_fp & !saves_fp));
            unwinder->fps[index] = *step->fp;
        }
        needs[index] = need;
    }
    unwinder->count = (uint32_t)index;
}

/* The walk met no earlier frame, and `last` is the outermost that it reached. */
static void replace_stack(struct unwinder *unwinder, const struct unwind_step *last, bool is_cut)
{
    /* The loader's entry point has no unwind rule, but it is at the very top of the stack, so nothing is missing. */
    is_cut &= unwinder->first_stack_top - last->sp >= 2 * sizeof last->sp;
    size_t index = unwinder->outermost = is_cut ? 2 : 1;
    unwinder->frames[1] = (struct unwind_frame){.ip = CUT_STACK_IP};
    unwinder->frames[index] = (struct unwind_frame){last->sp, last->ip};
    unwinder->needs[index] = (struct fp_need){0, is_cut && last->uses_fp};
    unwinder->fps[index] = *last->fp;
    *frame_hint(unwinder->hints, last->sp) = (uint16_t)index;
    push_steps(unwinder, index, last, true);
    unwinder->kept = 0;
}

/* Steps out of a signal frame or a realigned one, which are never reused. Fills in the step after `from`. */
__attribute__((noinline)) static bool step_specially(struct unwinder *unwinder, struct unwind_step *from,
                                                     unwind_rule rule)
{
    struct stack_window window = own_stack_window(&unwinder->stack);
    struct unwind_step *to = from + 1;
    if (rule == RULE_SIGNAL) {
        to->fp = (const uintptr_t *)(from->sp + SIGNAL_FRAME_FP);
        if (!window_read(&unwinder->stack, &window, from->sp + SIGNAL_FRAME_IP, &to->ip) ||
            !window_read(&unwinder->stack, &window, from->sp + SIGNAL_FRAME_SP, &to->sp))
            return false;
        unwinder->passed_signal_frame = true;
        to->ip++;
    } else {
        to->fp = (const uintptr_t *)*from->fp;
        if (RULE_KIND(rule) != RULE_REALIGNED || *from->fp % sizeof to->sp ||
            !window_read(&unwinder->stack, &window, *from->fp - RULE_OFFSET(rule), &to->sp) || to->sp <= from->sp ||
            to->sp % sizeof to->sp || !window_read(&unwinder->stack, &window, cpu_return_address_slot(to->sp), &to->ip))
            return false;
    }
    return to->sp % sizeof to->sp == 0 && window_can_read(&unwinder->stack, &window, (uintptr_t)to->fp);
}

/*
 * What a walk can deal with. The first two give up on anything unusual, and in return need a fraction of the
 * instructions: they stay on the thread's own stack, among cached rules, and end at a frame of the previous stack.
 */
enum walk_reach { REACH_WITHOUT_FP, REACH_WITH_FP, REACH_ALL };

struct unwind_walk {
    uintptr_t ip, sp;
    const uintptr_t *fp;
    struct unwind_step *step;
    struct stack_window window;
    uintptr_t changed; /* A check failed here, so no remembered frame below it is worth trying. */
    bool is_reusable, is_cut, has_used_fp;
};

enum join_result { GOES_ON, JOINED, STUCK };

ALWAYS_INLINE enum join_result try_to_join(struct unwinder *unwinder, struct unwind_walk *walk, enum walk_reach reach)
{
    size_t index = *frame_hint(unwinder->hints, walk->sp);
    const struct unwind_frame *known = &unwinder->frames[index];
    /* Same sp, same ip, and index <= reusable_count. As three branches they would be hard to predict. */
    if (((known->sp ^ walk->sp) | (known->ip ^ walk->ip) | (unwinder->reusable_count - index) >> 63) ||
        walk->sp < walk->changed)
        return GOES_ON;
    if (unwinder->needs[index].needs_own_fp) {
        if (reach == REACH_WITHOUT_FP)
            return STUCK;
        walk->has_used_fp = true;
        if (unwinder->fps[index] != *walk->fp)
            return GOES_ON;
    }
    bool fits = index + (size_t)(walk->step - unwinder->steps) <= unwinder->depth;
    walk->changed = !fits                ? UINTPTR_MAX
                    : reach == REACH_ALL ? find_change_in_order(unwinder, index)
                                         : find_change(unwinder, index);
    if (UNLIKELY(walk->changed))
        return GOES_ON;
    push_steps(unwinder, index, walk->step, reach != REACH_WITHOUT_FP);
    unwinder->kept = (uint32_t)index;
    unwinder->reusable_count = walk->is_reusable ? unwinder->count : (uint32_t)index;
    return JOINED;
}

/* Moves to the caller's frame, which has been found at `cfa`. */
ALWAYS_INLINE bool step_to(struct unwinder *unwinder, struct unwind_walk *walk, unwind_rule rule, uintptr_t cfa,
                           uintptr_t saved_fp, enum walk_reach reach)
{
    if (reach == REACH_ALL ? (saved_fp != 0 && !window_can_read(&unwinder->stack, &walk->window, cfa - saved_fp)) ||
                                 !window_can_read(&unwinder->stack, &walk->window, cpu_return_address_slot(cfa))
                           : cfa > unwinder->stack.high || (reach == REACH_WITH_FP && cfa - saved_fp < walk->sp))
        return false;
    uintptr_t ip = cpu_return_address(cfa);
    if (reach == REACH_ALL && ip < PAGE_BYTES) {
        /* Some runtimes end a stack with a return address of 0. */
        walk->is_cut = ip || RULE_KIND(rule) == RULE_GUESS;
        return false;
    }
    if (reach != REACH_WITHOUT_FP && saved_fp != 0)
        walk->fp = (const uintptr_t *)(cfa - saved_fp);
    walk->ip = ip;
    walk->sp = cfa;
    return true;
}

/* Moves to the caller's frame by one of the usual rules. */
ALWAYS_INLINE bool step_out(struct unwinder *unwinder, struct unwind_walk *walk, unwind_rule rule,
                            enum walk_reach reach)
{
    uintptr_t cfa = walk->sp + RULE_OFFSET(rule), saved_fp = RULE_SAVED_FP(rule);
    if (RULE_KIND(rule) != RULE_FROM_SP) {
        if (reach == REACH_WITHOUT_FP || (RULE_KIND(rule) != RULE_FROM_FP && RULE_KIND(rule) != RULE_GUESS))
            return false;
        uintptr_t fp = *walk->fp;
        cfa = fp + RULE_OFFSET(rule);
        walk->has_used_fp = true;
        if (UNLIKELY(cfa <= walk->sp || cfa % sizeof cfa ||
                     (RULE_KIND(rule) == RULE_GUESS && fp - walk->sp > MAX_GUESSED_FRAME_SIZE)))
            return false;
        /* A guess, or a step off the thread's stack, may lead to memory that is gone by the time of a check. */
        if (reach == REACH_ALL && !window_holds(own_stack_window(&unwinder->stack), cpu_return_address_slot(cfa)) &&
            (RULE_KIND(rule) == RULE_GUESS || window_holds(own_stack_window(&unwinder->stack), walk->sp)))
            walk->is_reusable = false;
    }
    return step_to(unwinder, walk, rule, cfa, saved_fp, reach);
}

/* Whether a frame's function has changed bx. If so, gives where its caller's value is, or 0 if that is unknown. */
static bool has_changed_bx(const struct unwinder *unwinder, const struct unwind_step *frame, uintptr_t cfa,
                           uintptr_t *saved)
{
    if (rule_cache_find_or_learn(frame->ip, unwinder->find_module) == RULE_SIGNAL) {
        *saved = frame->sp + SIGNAL_FRAME_BX;
        return true;
    }
    struct register_place place = rule_cache_find_bx(frame->ip, unwinder->find_module);
    if (place.kind == PLACE_UNCHANGED)
        return false;
    *saved = place.kind == PLACE_AT_CFA  ? cfa + place.offset
             : place.kind == PLACE_AT_FP ? *frame->fp + place.offset
                                         : 0;
    return true;
}

/*
 * Where our own frames, from the caller of this up to the walk's first frame, have saved the bx of that frame, or 0.
 * The hooks do not pass it, since every allocation would pay for that.
 */
__attribute__((noinline)) static uintptr_t find_bx_in_own_frames(struct unwinder *unwinder)
{
    const struct registers caller = CALLER_REGISTERS();
    const struct unwind_step *first = unwinder->steps;
    struct unwind_walk walk = {caller.ip, caller.sp, &caller.fp, .window = own_stack_window(&unwinder->stack)};
    uintptr_t saved = 0;
    while (walk.sp < first->sp) {
        const struct unwind_step frame = {.sp = walk.sp, .ip = walk.ip, .fp = walk.fp};
        if (!step_out(unwinder, &walk, rule_cache_find_or_learn(walk.ip, unwinder->find_module), REACH_ALL))
            return 0;
        has_changed_bx(unwinder, &frame, walk.sp, &saved);
    }
    return walk.sp == first->sp && walk.ip == first->ip ? saved : 0;
}

/* The bx of a walked frame lies where the nearest of its callees that changes bx has saved it. */
__attribute__((noinline)) static bool read_bx(struct unwinder *unwinder, const struct unwind_step *step, uintptr_t *bx)
{
    /* Makes this function save all registers, so that there always is such a callee. */
    __builtin_unwind_init();
    uintptr_t saved = 0;
    while (step != unwinder->steps && !has_changed_bx(unwinder, step - 1, step->sp, &saved))
        step--;
    if (step == unwinder->steps)
        saved = find_bx_in_own_frames(unwinder);
    struct stack_window window = own_stack_window(&unwinder->stack);
    return saved && saved % sizeof *bx == 0 && window_read(&unwinder->stack, &window, saved, bx);
}

static bool step_out_by_bx(struct unwinder *unwinder, struct unwind_walk *walk, unwind_rule rule)
{
    /* No check covers bx. After a failure too, since another callee may say where it has saved bx. */
    walk->is_reusable = false;
    uintptr_t bx;
    if (!read_bx(unwinder, walk->step, &bx))
        return false;
    uintptr_t cfa = bx + RULE_OFFSET(rule);
    if (RULE_KIND(rule) == RULE_FROM_BX_WITH_FP) {
        uintptr_t fp = *walk->fp;
        if (fp % sizeof fp || !window_can_read(&unwinder->stack, &walk->window, fp))
            return false;
        walk->fp = (const uintptr_t *)fp;
    }
    return cfa > walk->sp && cfa % sizeof cfa == 0 &&
           step_to(unwinder, walk, rule, cfa, RULE_SAVED_FP(rule), REACH_ALL);
}

static bool step_out_by_any_rule(struct unwinder *unwinder, struct unwind_walk *walk, unwind_rule rule,
                                 bool is_at_depth)
{
    if (rule == RULE_OUTERMOST || is_at_depth) {
        walk->is_cut = rule != RULE_OUTERMOST;
        walk->is_reusable &= !walk->is_cut;
        return false;
    }
    if (LIKELY(RULE_KIND(rule) < RULE_REALIGNED))
        return step_out(unwinder, walk, rule, REACH_ALL);
    if (RULE_KIND(rule) == RULE_FROM_BX || RULE_KIND(rule) == RULE_FROM_BX_WITH_FP)
        return step_out_by_bx(unwinder, walk, rule);
    if (rule == RULE_UNSUPPORTED)
        return false;
    if (!step_specially(unwinder, walk->step, rule))
        return false;
    walk->ip = walk->step[1].ip;
    walk->sp = walk->step[1].sp;
    walk->fp = walk->step[1].fp;
    walk->is_reusable = false;
    return true;
}

ALWAYS_INLINE bool walk_stack(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, const uintptr_t *fp,
                              enum walk_reach reach)
{
    struct unwind_walk walk = {
        ip, sp, fp, unwinder->steps, own_stack_window(&unwinder->stack), .is_reusable = true, .is_cut = true};
    if (reach != REACH_ALL && !window_holds(walk.window, sp))
        return false;
    for (const struct unwind_step *const last = walk.step + unwinder->depth - 1;; walk.step++) {
        walk.step->sp = walk.sp;
        walk.step->ip = walk.ip;
        if (reach != REACH_WITHOUT_FP)
            walk.step->fp = walk.fp;
        enum join_result outcome = try_to_join(unwinder, &walk, reach);
        if (outcome != GOES_ON) {
            if (reach == REACH_WITH_FP)
                unwinder->expects_fp = walk.has_used_fp;
            return outcome == JOINED;
        }
        unwind_rule rule =
            reach == REACH_ALL ? rule_cache_find_or_learn(walk.ip, unwinder->find_module) : rule_cache_find(walk.ip);
        if (reach != REACH_WITHOUT_FP)
            walk.step->uses_fp = RULE_KIND(rule) != RULE_FROM_SP;
        if (UNLIKELY(reach == REACH_ALL ? !step_out_by_any_rule(unwinder, &walk, rule, walk.step == last)
                                        : walk.step == last || !step_out(unwinder, &walk, rule, reach)))
            break;
    }
    if (reach == REACH_ALL) {
        /* A wrong guess can lead off the thread's stack, to memory that may be gone by the next walk. */
        walk.is_reusable &=
            !window_holds(own_stack_window(&unwinder->stack), sp) || walk.step->sp <= unwinder->stack.high;
        replace_stack(unwinder, walk.step, walk.is_cut);
        unwinder->reusable_count = walk.is_reusable ? unwinder->count : 0;
    }
    return false;
}

__attribute__((noinline)) static void walk_anywhere(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    walk_stack(unwinder, ip, sp, &fp, REACH_ALL);
}

__attribute__((noinline)) static void walk_with_fp(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    if (!unwinder->reusable_count || !walk_stack(unwinder, ip, sp, &fp, REACH_WITH_FP))
        walk_anywhere(unwinder, ip, sp, fp);
}

/* A hot loop allocates a few calls away from one frame, which then becomes the anchor. */
ALWAYS_INLINE void watch_for_anchor(struct unwinder *unwinder)
{
    uint32_t anchor = unwinder->anchor < unwinder->kept ? unwinder->anchor : unwinder->kept;
    bool is_near = unwinder->count - anchor <= MAX_HOP;
    unwinder->anchor = is_near ? anchor : unwinder->kept;
    unwinder->walks_near_anchor = is_near ? unwinder->walks_near_anchor + 1 : 0;
}

__attribute__((noinline)) static void walk_and_remember(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp,
                                                        uintptr_t fp)
{
    if (unwinder->expects_fp || !unwinder->reusable_count || !walk_stack(unwinder, ip, sp, NULL, REACH_WITHOUT_FP)) {
        unwinder->walks_near_anchor = 0;
        walk_with_fp(unwinder, ip, sp, fp);
    } else {
        watch_for_anchor(unwinder);
    }
}

/* The fastest walk: goes straight to the anchor, trying no other frame and remembering none for the next walk. */
ALWAYS_INLINE bool hop_to_anchor(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp)
{
    size_t anchor = unwinder->anchor, count = 0;
    struct unwind_frame *frame = &unwinder->frames[anchor];
    uintptr_t ips[MAX_HOP];
    const uintptr_t anchor_sp = frame->sp;
    if (anchor > unwinder->reusable_count || sp < unwinder->stack.low || anchor + MAX_HOP > unwinder->depth)
        return false;
    for (; sp < anchor_sp; count++) {
        unwind_rule rule = rule_cache_find(ip);
        sp += RULE_OFFSET(rule);
        if (UNLIKELY(RULE_KIND(rule) != RULE_FROM_SP || sp > anchor_sp || count == MAX_HOP))
            return false;
        ips[count] = ip;
        ip = cpu_return_address(sp);
    }
    if (UNLIKELY(sp != anchor_sp || ip != frame->ip || unwinder->needs[anchor].needs_own_fp ||
                 find_change(unwinder, anchor)))
        return false;
    unwinder->reusable_count = unwinder->kept = (uint32_t)anchor;
    unwinder->count = (uint32_t)(anchor + count);
    while (count--)
        (++frame)->ip = ips[count];
    return true;
}

void unwinder_walk(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t fp)
{
    if (unwinder->walks_near_anchor >= WALKS_BEFORE_HOPPING) {
        if (LIKELY(hop_to_anchor(unwinder, ip, sp)))
            return;
        unwinder->walks_near_anchor = 0;
    }
    walk_and_remember(unwinder, ip, sp, fp);
}
