/*
 * glibc's free memory is measured, where the heap stands still at both ends of the window. Otherwise it is inferred:
 * an allocator takes more from the system only while the live blocks need more than it has, and may keep that. What
 * it needed for the peaks before the window it has already, so a load that repeats those peaks explains no further
 * rise.
 */
#include "attach/analysis/accounting.h"

#include <math.h>
#include <sys/param.h>

enum {
    NOISE_BYTES = 512 << 10,
    MOST_OVERHEAD_PER_BLOCK = 32,
    /* glibc rounds only its largest blocks, to pages. Other allocators have size classes up to a quarter apart. */
    GLIBC_ROUNDING_SHARE = 32,
    SIZE_CLASS_SHARE = 4,
    /* A rise of less than this share of a spike is not that spike's memory, which must have been given back. */
    LEAST_SHARE_OF_SPIKE = 8,
    /* The same peak again can take more, since its blocks fall elsewhere. A small peak can take a further share. */
    REPEATED_PEAK_SHARE = 16,
    SMALL_PEAK_SHARE = 4,
    SMALL_PEAK_BYTES = 6 << 20,
};

void accounting_note_reading(struct accounting *accounting, enum memory_reading reading, int64_t bytes)
{
    bool is_at_start = accounting->is_open && !accounting->has_events;
    if (reading == READING_ANONYMOUS) {
        if (!accounting->has_anonymous)
            accounting->start_anonymous = bytes;
        if (!accounting->is_open)
            accounting->earlier_anonymous = MAX(accounting->earlier_anonymous, bytes);
        accounting->anonymous = bytes;
        accounting->has_anonymous = true;
    } else if (reading == READING_SHARED_MEMORY) {
        if (!accounting->has_shared)
            accounting->start_shared = bytes;
        accounting->shared = bytes;
        accounting->has_shared = true;
    } else if (reading == READING_SET_UP_MEMORY) {
        accounting->set_up_bytes = accounting->is_open ? bytes : 0;
    } else if (reading == READING_FREE_MEMORY) {
        accounting->free_memory = bytes;
        accounting->has_free_memory = accounting->is_glibc = true;
        if (is_at_start && !accounting->has_start_free_memory) {
            accounting->start_free_memory = bytes;
            accounting->has_start_free_memory = true;
        }
    } else {
        accounting->children = bytes;
        accounting->lowest_children = MIN(accounting->lowest_children, bytes);
        accounting->children_rise = MAX(accounting->children_rise, bytes - accounting->lowest_children);
    }
}

void accounting_note_events(struct accounting *accounting)
{
    accounting->has_free_memory = false;
    accounting->has_events = accounting->is_open;
}

void accounting_note_earlier_level(struct accounting *accounting, struct heap_level level)
{
    int64_t small_bytes = MAX(accounting->earlier_peak.small_bytes, level.small_bytes);
    if (level.bytes > accounting->earlier_peak.bytes)
        accounting->earlier_peak = level;
    accounting->earlier_peak.small_bytes = small_bytes;
}

void accounting_open_window(struct accounting *accounting, struct heap_level level)
{
    accounting->is_open = true;
    accounting->start_level = level;
    accounting->start_anonymous = accounting->anonymous;
    accounting->start_shared = accounting->shared;
    accounting->start_free_memory = accounting->free_memory;
    accounting->has_start_free_memory = accounting->has_free_memory;
    accounting->lowest_children = accounting->children;
    accounting->children_rise = 0;
}

/* The bytes that the blocks' headers can take, beyond those at the window's start. */
static int64_t overhead_growth(const struct accounting *accounting, struct heap_level level)
{
    return MIN(MAX(level.blocks - accounting->start_level.blocks, 0), TRACE_MAX_BYTES) * MOST_OVERHEAD_PER_BLOCK;
}

/* The most memory that the blocks can take, beyond those at the window's start. */
static int64_t heap_growth(const struct accounting *accounting, struct heap_level level)
{
    int64_t bytes = level.bytes - accounting->start_level.bytes;
    int64_t rounding = MIN(bytes / (accounting->is_glibc ? GLIBC_ROUNDING_SHARE : SIZE_CLASS_SHARE), level.small_bytes);
    return bytes + MAX(rounding, 0) + overhead_growth(accounting, level);
}

/*
 * As much of `bytes` as the small blocks can waste that `level` has gained. Threads keep memory apart, and sizes do not
 * fit each other's holes, so those can leave twice their size.
 */
static int64_t waste(const struct accounting *accounting, struct heap_level level, int64_t bytes)
{
    int64_t small = MAX(level.small_bytes - accounting->start_level.small_bytes, 0);
    return MAX(MIN(bytes, small + small / SIZE_CLASS_SHARE + overhead_growth(accounting, level)), 0);
}

static int64_t earlier_growth(const struct accounting *accounting)
{
    return MAX(heap_growth(accounting, accounting->earlier_peak), 0);
}

/*
 * The most that the allocator can have to take from the system for a peak of `now`, of which `small` is in small
 * blocks, once it has served one of `earlier`.
 */
static int64_t most_needed_after(const struct accounting *accounting, int64_t earlier, int64_t now, int64_t small)
{
    int64_t given_back = MAX(accounting->earlier_anonymous - accounting->start_anonymous, 0);
    int64_t beyond = MAX(now - earlier, 0);
    return given_back + MIN(small, earlier) / REPEATED_PEAK_SHARE + beyond + MIN(small, beyond);
}

static int64_t most_needed(const struct accounting *accounting, struct heap_level peak)
{
    int64_t now = heap_growth(accounting, peak);
    return most_needed_after(accounting, earlier_growth(accounting), now, waste(accounting, peak, now));
}

static void settle(struct accounting *accounting, struct accounting_step step)
{
    int64_t change = step.rise - accounting->rise, held = accounting->allocator;
    if (change < 0) {
        /*
         * The allocator's part is taken to fall first. One that gives most of it back at once is taken to keep nothing
         * now, and later only what the small blocks leave that are live now.
         */
        bool is_sudden = -change > held / 2;
        held = MAX(is_sudden ? MIN(held + change, step.small_blocks) : held + change, 0);
    } else {
        bool follows_spike = change >= (step.peak_bytes - held) / LEAST_SHARE_OF_SPIKE;
        int64_t most = MIN(follows_spike ? step.most_kept : step.heap, accounting->most_needed);
        held = MAX(held, MIN(held + change, most));
    }
    accounting->rise = step.rise;
    accounting->allocator = held;
    accounting->highest_unexplained = MAX(accounting->highest_unexplained, step.rise - MAX(held, step.peak));
}

void accounting_end_tick(struct accounting *accounting, struct heap_level level, struct heap_level peak)
{
    int64_t heap = heap_growth(accounting, level), highest = MAX(heap_growth(accounting, peak), heap);
    struct accounting_step step = {
        .rise = accounting->anonymous - accounting->start_anonymous,
        .heap = heap,
        .small_blocks = waste(accounting, level, heap),
        .peak = highest,
        .most_kept = highest + waste(accounting, peak, highest - heap),
        .peak_bytes = peak.bytes - accounting->start_level.bytes,
    };
    accounting->most_needed =
        MAX(accounting->most_needed, MAX(most_needed(accounting, peak), most_needed(accounting, level)));
    accounting->highest_bytes = MAX(accounting->highest_bytes, step.peak_bytes);
    accounting->highest_heap = MAX(accounting->highest_heap, highest);
    accounting->most_in_small_blocks = MAX(accounting->most_in_small_blocks, waste(accounting, peak, highest));
    /* A reading can run ahead of the events that caused it, so each tick is settled once the next is known. */
    struct accounting_step previous = accounting->pending;
    previous.peak = MAX(previous.peak, step.peak);
    previous.most_kept = MAX(previous.most_kept, step.most_kept);
    settle(accounting, previous);
    accounting->pending = step;
}

/* What the allocator is taken to keep at the window's end, where that was not measured. */
static int64_t infer_kept(const struct accounting *accounting)
{
    int64_t heap = accounting->pending.heap, kept = MAX(accounting->allocator - heap, 0);
    /* A large block is kept whole or not at all, so a small part of the peak can only be what small blocks left. */
    int64_t small = accounting->most_in_small_blocks, earlier = earlier_growth(accounting);
    if (kept < (accounting->highest_bytes - heap) / 2)
        kept = MIN(kept, 2 * small);
    /* The same holds for the part of the peak that is new, and small blocks that came before need little more. */
    if (kept < (accounting->highest_bytes - MAX(heap, earlier)) / 2)
        kept = MIN(kept,
                   most_needed_after(accounting, waste(accounting, accounting->earlier_peak, earlier), small, small));
    int64_t repeated = MIN(earlier, accounting->highest_heap);
    int64_t drift = MIN(repeated, SMALL_PEAK_BYTES) / SMALL_PEAK_SHARE;
    return MAX(kept, MIN(kept + drift, accounting->rise - heap));
}

struct memory_account accounting_result(const struct accounting *accounting, int64_t doubtful_bytes)
{
    if (!accounting->is_open || !accounting->has_anonymous)
        return (struct memory_account){.process_count = !accounting->is_open};
    struct accounting last = *accounting;
    settle(&last, last.pending);
    int64_t rise = last.rise, heap = last.pending.heap - MIN(doubtful_bytes, MAX(last.pending.heap, 0));
    bool is_measured = last.has_start_free_memory && last.has_free_memory;
    int64_t kept = is_measured ? last.free_memory - last.start_free_memory : infer_kept(&last);
    kept += MAX(MIN(last.set_up_bytes, rise - heap - kept), 0);
    /* Free memory that has dwindled was handed out again. Where no recorded block took it, an unseen one did. */
    int64_t unexplained = MAX(rise + MAX(last.shared - last.start_shared, 0) - heap - kept, 0);
    return (struct memory_account){
        .process_count = 1,
        .rise = rise,
        .heap = MAX(MIN(heap, rise - MAX(kept, 0)), 0),
        .kept = MAX(MIN(kept, rise), 0),
        .inferred_kept = is_measured ? 0 : MAX(MIN(kept, rise), 0),
        .unexplained = unexplained,
        .highest_unexplained = MAX(last.highest_unexplained - last.set_up_bytes, unexplained),
        .children = last.children_rise,
    };
}

void memory_account_add(struct memory_account *sum, const struct memory_account *account)
{
    sum->process_count += account->process_count;
    sum->rise += account->rise;
    sum->heap += account->heap;
    sum->kept += account->kept;
    sum->inferred_kept += account->inferred_kept;
    sum->unexplained += account->unexplained;
    sum->highest_unexplained += account->highest_unexplained;
    sum->children += account->children;
}

int64_t memory_account_beyond_noise(const struct memory_account *account, int64_t bytes)
{
    return (double)bytes > NOISE_BYTES * sqrt((double)MAX(account->process_count, 1)) ? bytes : 0;
}
