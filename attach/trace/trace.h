/* What reading a trace of any kind yields: facts about the recording, and a stream of events for a sink. */
#pragma once

#include "attach/ledger/weight.h"
#include "attach/trace/catalog.h"
#include "track/format/call.h"

/* No block or live total is larger, and no sum is larger than TRACE_MAX_TOTAL. */
#define TRACE_MAX_BYTES ((INT64_C(1) << 55) - 1)
#define TRACE_MAX_TOTAL (INT64_C(1) << 61)

/* Texts are strings of the catalog. */
struct trace_facts {
    enum trace_kind kind;
    bool from_heaptrack, attached;
    bool has_mappings; /* They were recorded, though there may be none. */
    uint32_t name, command;
    uint64_t pid, start_unix_ms, start_monotonic_ns, duration_ms;
    uint64_t page_size, physical_pages;
    uint64_t sample_interval; /* 0 when everything was recorded. */
    uint64_t lost_events, earlier_frees;
    enum end_reason end_reason;
    uint32_t end_cause;
    uint32_t warnings[WARNING_TOPIC_COUNT];
    uint64_t names_warning_count;
};

void trace_facts_add_warning(struct trace_facts *facts, struct catalog *catalog, enum warning_topic topic,
                             const char *text);

/* What the recorder has measured of the process from outside, in bytes. */
enum memory_reading {
    READING_ANONYMOUS,     /* Resident or swapped, less the library's own. */
    READING_FREE_MEMORY,   /* The part of that which glibc's allocator has on its free lists. */
    READING_SET_UP_MEMORY, /* What the allocators are about to take for their own tables. */
    READING_SHARED_MEMORY, /* The size of its mappings of shared memory, touched or not. */
    READING_CHILDREN,      /* The growth of descendants that are not recorded. */
};

/* Where blocks or mappings come from. */
struct site {
    uint32_t stack, thread; /* The thread's name is a string. */
    bool is_mapping;
    uint32_t protection, map_flags;
};

/* In a sampled trace, one block of `size` stands for `count` allocations and `bytes`. */
struct block {
    int64_t bytes, size;
    uint32_t site, count;
};

enum event_flags {
    EVENT_TEMPORARY = FREE_IS_TEMPORARY,
    EVENT_MISSED = FREE_WAS_MISSED,
    EVENT_ON_OTHER_THREAD = 4,
    EVENT_IS_FREE = 8
};

/* An allocation, which has no flags, or a free. */
struct trace_event {
    const struct block *block;
    uint32_t birth, flags;
};

/* What happened to the blocks that one site allocated in the tick `birth`. */
struct site_change {
    uint32_t site, birth;
    int64_t allocations, bytes, frees, freed, temporary, missed, other_thread;
    struct sample_variance allocated_variance, freed_variance; /* In a sampled trace. */
};

#define NO_SITE UINT32_MAX

/* One event of a raw trace. A release has the site and size of its block, or NO_SITE if that was never seen. */
struct raw_event {
    enum call call; /* CALL_COUNT when the trace does not say. */
    bool is_release;
    uint32_t site, thread_name;
    uint32_t node; /* Of an allocation: its addresses exactly as recorded. */
    uint64_t address, size, time_ns, tid;
    int cpu; /* -1 when unknown. */
};

struct mark {
    uint32_t label;
    uint64_t ms;
};

/* A part of a module in the process's address space. */
struct segment {
    uint32_t path;
    uint64_t start, end, offset;
};

struct trace {
    struct catalog *catalog;
    struct trace_facts facts;
    ARRAY(struct site) sites;
    ARRAY(uint64_t) ticks; /* When each began, in milliseconds. The last is the present one. */
    ARRAY(struct mark) marks;
    ARRAY(uint32_t) suppressions;   /* Strings. */
    ARRAY(struct segment) segments; /* Of a raw trace: all that were ever loaded. */
};

static inline uint32_t trace_tick(const struct trace *trace)
{
    return (uint32_t)trace->ticks.count - 1;
}

static inline bool trace_is_complete(const struct trace_facts *facts)
{
    return facts->end_reason != END_CUT && facts->lost_events == 0;
}

/* A sink refuses an event or a change that makes a total negative or too large. */
struct trace_sink {
    void *context;
    void (*add_site)(void *context, const struct site *site);
    size_t (*apply)(void *context, const struct trace_event *events, size_t count); /* Returns how many it accepted. */
    bool (*change)(void *context, const struct site_change *change);
    void (*settle)(void *context); /* The changes so far add up to a state that the heap really had. */
    void (*tick)(void *context);   /* A new one has begun. */
    void (*mark)(void *context, const char *label);
    void (*resident)(void *context, uint64_t bytes);
    void (*reading)(void *context, enum memory_reading reading, int64_t bytes);
    void (*raw_event)(void *context, const struct raw_event *event); /* Optional. */
};

typedef void block_visitor(void *context, uint32_t site, uint64_t address, uint64_t size);

struct symbol_cache;

struct reader_options {
    /* heaptrack's profiles do not say which block a free ends. With this it is the newest of its size and stack;
     * without, which is faster, all blocks seem to be freed in the tick of their birth. */
    bool infer_ages;
    struct symbol_cache *symbols; /* For raw traces. With NULL their frames have no names. */
    int sysroot_fd;               /* Where their modules are, or -1 for our own root. */
};
