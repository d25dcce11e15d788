/*
 * The memory that a target shares with its recorder. Each thread appends records to a chain of chunks, and the recorder
 * frees the chunks that it has read. Either side may find anything here, so both check every index.
 */
#pragma once

#include "track/base/system.h"
#include "track/channel/entry_plan.h"
#include "track/channel/wait_budget.h"
#include "track/format/call.h"

enum {
    MAX_THREADS = 16384,
    MAX_DEPTH = 16384,
    MAX_MARK_LENGTH = 1000,
    CHUNK_WORDS = 1024,
    /* The chunks that may wait to be read. Each thread may also hold the one that it is filling. */
    BUDGET_CHUNKS = 1024,
    MAX_CHUNKS = BUDGET_CHUNKS + MAX_THREADS,
    CHUNK_BYTES = CHUNK_WORDS * sizeof(uint64_t),
};

/* "hattach" and the number in CONTROL_SYMBOL. Every version keeps it in the same place, a page into the channel. */
#define CHANNEL_MAGIC UINT64_C(0x3368636174746168)

enum channel_state {
    CHANNEL_OPENED,
    CHANNEL_ON,
    CHANNEL_OFF,

    /* The target has ended the recording, for these reasons. */
    CHANNEL_ABANDONED,     /* The recorder made no progress. */
    CHANNEL_TOO_SLOW,      /* The recorder held it up too often. */
    CHANNEL_OUT_OF_MEMORY, /* It is near a limit on its address space or data. */
    CHANNEL_SANDBOXED,     /* It may no longer make the library's system calls. */
    CHANNEL_WITHOUT_CLOCK, /* It may no longer read the CPU's counter. */
};

/* What the library knows that it has missed. */
enum channel_warning {
    WARNING_UNHOOKED_SLOT = 1 << 0,
    WARNING_TOO_MANY_DEFINITIONS = 1 << 1,
    WARNING_TOO_MANY_MODULES = 1 << 2,
    WARNING_AUDITED_CALLS = 1 << 3,
    WARNING_LATE_ALLOCATOR = 1 << 4,
    WARNING_FALSE_SIZE = 1 << 5,
};

struct channel_settings {
    uint64_t sample_interval; /* 0 records everything. */
    uint32_t depth;
    bool mappings, children, drop_when_full;
    bool time_every_event;
    bool use_cpu_counter;
    bool follows_slabs;
};

/* Where a process that has no recorder yet, a child or a program being run, offers its channel. */
struct offer_page {
    _Alignas(PAGE_BYTES) _Atomic uint32_t alive_flag;
    _Atomic uint32_t offer_count;
    _Atomic uint64_t offers[256]; /* The pid in the upper half, the channel's descriptor in the lower. */
    _Atomic uint32_t admissions;  /* Counted by the processes that offer, to see whether the recorder makes progress. */
    struct wait_budget budget;    /* Of all those processes together. */
};

enum { MAX_OWN_RANGES = 64 };

/* The library's private memory, which is no part of the program's growth. */
struct own_memory {
    /* These are touched bit by bit, so the reader counts their pages. */
    struct own_range {
        _Atomic uint64_t start, size;
        /* No page is read before it is written, so each that is present counts, even while a child shares it. */
        _Atomic uint64_t is_written_first;
    } ranges[MAX_OWN_RANGES];
    _Atomic uint64_t other_bytes; /* About how much is resident outside them. */
};

static inline void own_range_set(struct own_range *range, const void *start, size_t size, bool is_written_first)
{
    range->start = (uintptr_t)start;
    range->is_written_first = is_written_first;
    range->size = size;
}

struct channel_slot {
    _Alignas(2 * CACHE_LINE) _Atomic uint64_t head; /* The word after the last whole record, or 0. */
    _Atomic uint64_t first_chunk;
};

struct channel {
    struct offer_page offer_page; /* First, so that it can be mapped alone and outlive the channel. */
    _Atomic uint64_t magic;
    struct channel_settings settings;
    _Atomic uint32_t state, alive_flag, warnings, slot_count;
    _Atomic uint32_t exiting;        /* The target is in exit(). */
    _Atomic uint32_t exit_seen;      /* The reader has measured the process's memory since. A futex word. */
    _Atomic uint32_t has_forked;     /* Set by a child that is not recorded. */
    _Atomic uint32_t has_new_filter; /* The target has installed a seccomp filter since the recording began. */
    _Atomic uint32_t modules_read;
    _Atomic uint64_t lost;
    struct own_memory own_memory;

    _Alignas(CACHE_LINE) _Atomic uint32_t heartbeat;
    _Atomic uint32_t recorder_asleep;
    _Atomic uint32_t chunks_freed, waiting_threads;

    _Alignas(CACHE_LINE) _Atomic uint64_t chunk_in_use[MAX_CHUNKS / 64];
    struct channel_slot slots[MAX_THREADS];
    struct entry_plan entry_plan;
    /* The chunks follow in the file from here on, and a chunk_map reaches them. Chunk 0 is never used. */
    _Alignas(PAGE_BYTES) char first_page_of_chunks[PAGE_BYTES];
};

/* With a page of slack after the last chunk, for a reader that is led to its very end. */
#define CHANNEL_FILE_SIZE (sizeof(struct channel) + (size_t)MAX_CHUNKS * CHUNK_BYTES)

/* A record's first word holds its type, a call and a value. After the value stand the words that follow it. */
enum record_type {
    RECORD_NEXT = 1,  /* chunk */
    RECORD_STAMP,     /* cpu; stamp. Holds for this thread's records until the next one. */
    RECORD_FRAMES,    /* kept << 16 | count; return addresses, outermost first, on top of the frames kept */
    RECORD_ALLOCATE,  /* address; size */
    RECORD_FREE,      /* address */
    RECORD_MAP,       /* address; length; flags << 32 | protection */
    RECORD_RELEASING, /* address; length, which is 0 for a block. A realloc, mremap or munmap is under way. */
    RECORD_RELEASED,  /* address */
    RECORD_KEPT,      /* address. The call failed. */
    RECORD_THREAD,    /* tid; a name of 16 bytes */
    RECORD_MODULE,    /* byte count; the start of a struct module */
    RECORD_MARK,      /* byte count; the label */
    RECORD_SLAB,      /* address; size. Allocated in an enclosure. */
};

/* Stands for the 0 of RECORD_RELEASING where a block is resized in an enclosure. */
enum { LENGTH_IN_ENCLOSURE = 1 };

enum { RECORD_CALL_SHIFT = 4, RECORD_VALUE_SHIFT = 9, STAMP_WORDS = 2, THREAD_NAME_SIZE = 16 };

static inline uint64_t record_word(enum record_type type, uint64_t call, uint64_t value)
{
    return type | call << RECORD_CALL_SHIFT | value << RECORD_VALUE_SHIFT;
}

static inline size_t words_for(size_t bytes)
{
    return (bytes + 7) / 8;
}
