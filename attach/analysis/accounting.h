/*
 * Accounts for a process's memory, so that growth which no hook saw cannot pass as "no leak". The rise in its
 * anonymous memory over a window is split into the recorded heap, freed memory that the allocator keeps, and the rest.
 */
#pragma once

#include "attach/trace/trace.h"

/* The recorded blocks that are live at one moment, whatever the filters keep. */
struct heap_level {
    int64_t bytes, blocks;
    int64_t small_bytes; /* See weight_in_small_blocks(). */
};

/* Changes over a window, in bytes. `heap`, `kept` and `unexplained` are parts of a rise, and never negative. */
struct memory_account {
    size_t process_count; /* Of those that have readings, or whose traces lie outside the window. */
    int64_t rise;
    int64_t heap;                /* With the allocator's overhead. */
    int64_t kept, inferred_kept; /* The second is the part of the first that was not measured. */
    int64_t unexplained, highest_unexplained;
    int64_t children; /* The most by which descendants that were not recorded grew together. */
};

/* All zeroes is a process of which nothing is known yet. */
struct accounting {
    /* The latest readings. That of the free memory holds only until the next event. */
    int64_t anonymous, shared, children, free_memory;
    bool has_anonymous, has_shared, has_free_memory, is_glibc;

    /* The highest before the window. */
    struct heap_level earlier_peak;
    int64_t earlier_anonymous;

    bool is_open, has_events;
    struct heap_level start_level;
    int64_t start_anonymous, start_shared, start_free_memory;
    bool has_start_free_memory;
    int64_t set_up_bytes; /* If the allocators set themselves up within the window. */
    int64_t lowest_children, children_rise;

    /* Counted from the window's start. `allocator` is the part of `rise` that the allocator is taken to hold. */
    int64_t rise, allocator, highest_unexplained;
    int64_t highest_bytes;                      /* As asked for. */
    int64_t highest_heap, most_in_small_blocks; /* With the allocator's overhead. */
    int64_t most_needed;                        /* Bounds `allocator`. */
    struct accounting_step {
        int64_t rise;
        int64_t heap, peak;   /* With the allocator's overhead. */
        int64_t small_blocks; /* The most of `heap` that can be in blocks too small to go back on their own. */
        int64_t most_kept;    /* What the allocator may hold after that peak, live blocks included. */
        int64_t peak_bytes;   /* As asked for. */
    } pending;                /* The tick that ended last. */
};

/* Call accounting_note_events() first, if there were any since the last call. */
void accounting_note_reading(struct accounting *accounting, enum memory_reading reading, int64_t bytes);
void accounting_note_events(struct accounting *accounting);

/* For each level that the heap reaches before the window. */
void accounting_note_earlier_level(struct accounting *accounting, struct heap_level level);
void accounting_open_window(struct accounting *accounting, struct heap_level level);

/* `peak` has the highest figures within the tick. */
void accounting_end_tick(struct accounting *accounting, struct heap_level level, struct heap_level peak);

/* The window up to the latest tick's end. `doubtful_bytes` of the heap's growth are not taken to explain anything. */
struct memory_account accounting_result(const struct accounting *accounting, int64_t doubtful_bytes);

void memory_account_add(struct memory_account *sum, const struct memory_account *account);

/* 0 for an amount that stacks, thread caches and whole pages can cause in a sound process, else the amount itself. */
int64_t memory_account_beyond_noise(const struct memory_account *account, int64_t bytes);
