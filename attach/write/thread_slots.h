/* Which thread is in each of a channel's slots, and the number that the trace gives to its name. */
#pragma once

#include "attach/ledger/ledger.h"
#include "track/channel/channel.h"
#include "track/format/fd_writer.h"

struct recorded_thread {
    struct ledger_thread in_ledger;
    uint32_t name;
    uint32_t slot_count; /* A thread takes a second slot when a signal handler allocates inside a hook. */
};

/* All zeroes is an empty set. Only the pages of slots that are in use take memory. */
struct thread_slots {
    struct table names, threads_by_id;
    struct recorded_thread unknown;
    struct recorded_thread *threads[MAX_THREADS];
};

void thread_slots_deinit(struct thread_slots *slots);

/* Writes the line that defines the name, if it is new. */
void thread_slots_assign(struct thread_slots *slots, uint16_t slot, uint32_t tid, const char *name,
                         struct fd_writer *out);

ALWAYS_INLINE struct recorded_thread *thread_in_slot(struct thread_slots *slots, uint16_t slot)
{
    return LIKELY(slots->threads[slot]) ? slots->threads[slot] : &slots->unknown;
}
