#include "attach/write/thread_slots.h"

#include "attach/base/index.h"
#include "track/format/trace_lines.h"

#include <stdlib.h>

void thread_slots_deinit(struct thread_slots *slots)
{
    for (size_t i = 0; i < slots->threads_by_id.capacity; i++)
        free((void *)slots->threads_by_id.entries[i].value);
    table_deinit(&slots->threads_by_id);
    table_deinit(&slots->names);
}

static uint32_t number_of_name(struct thread_slots *slots, const char *name, struct fd_writer *out)
{
    bool added;
    struct table_entry *number = xchecked(table_insert(&slots->names, key_of_text(name) | 1, &added));
    if (added) {
        number->value = slots->names.count;
        trace_write_text(out, TAG_THREAD, name);
    }
    return (uint32_t)number->value;
}

static uint64_t key_of_thread(struct ledger_thread thread)
{
    return (uint64_t)thread.id + 1;
}

void thread_slots_assign(struct thread_slots *slots, uint16_t slot, uint32_t tid, const char *name,
                         struct fd_writer *out)
{
    bool added;
    struct ledger_thread in_ledger = ledger_thread_for(tid);
    struct table_entry *entry = xchecked(table_insert(&slots->threads_by_id, key_of_thread(in_ledger), &added));
    struct recorded_thread *thread = added ? xcalloc(1, sizeof *thread) : (struct recorded_thread *)entry->value;
    if (added) {
        thread->in_ledger = in_ledger;
        entry->value = (uintptr_t)thread;
    }
    thread->name = number_of_name(slots, name, out);
    thread->slot_count++;

    struct recorded_thread *previous = slots->threads[slot];
    slots->threads[slot] = thread;
    if (previous && --previous->slot_count == 0) {
        table_remove(&slots->threads_by_id, table_find(&slots->threads_by_id, key_of_thread(previous->in_ledger)));
        free(previous);
    }
}
