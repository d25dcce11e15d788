#include "attach/write/changes.h"

#include <stdlib.h>

struct change_entry {
    struct change_origin origin;
    uint64_t peak_number; /* When this lags, the peak has risen since, and `after_peak` belongs before it. */
    struct change before_peak, after_peak;
};

void changes_deinit(struct changes *changes)
{
    table_deinit(&changes->index);
    free(changes->entries.items);
}

static void catch_up_with_peak(const struct changes *changes, struct change_entry *entry)
{
    if (entry->peak_number == changes->peak_number)
        return;
    struct change *before = &entry->before_peak, *after = &entry->after_peak;
    *before = (struct change){before->allocations + after->allocations,
                              before->bytes + after->bytes,
                              before->frees + after->frees,
                              before->freed + after->freed,
                              before->temporary + after->temporary,
                              before->missed + after->missed};
    *after = (struct change){0};
    entry->peak_number = changes->peak_number;
}

struct change *changes_for(struct changes *changes, struct change_origin origin)
{
    bool added;
    uint64_t key = hash_combine(hash_combine(0, (uint64_t)origin.thread << 32 | origin.node), origin.tick) | 1;
    struct table_entry *place = xchecked(table_insert(&changes->index, key, &added));
    if (added) {
        place->value = changes->entries.count;
        ARRAY_PUSH(&changes->entries, (struct change_entry){.origin = origin});
    }
    struct change_entry *entry = &changes->entries.items[place->value];
    catch_up_with_peak(changes, entry);
    return &entry->after_peak;
}

void change_write(struct fd_writer *out, struct change_origin origin, uint32_t tick, const struct change *change)
{
    trace_write_change(out, &(struct change_fields){.node = origin.node,
                                                    .thread = origin.thread,
                                                    .age = tick - origin.tick,
                                                    .allocations = change->allocations,
                                                    .bytes = change->bytes,
                                                    .frees = change->frees,
                                                    .freed = change->freed,
                                                    .temporary = change->temporary,
                                                    .missed = change->missed});
}

static void write_batch(struct changes *changes, struct fd_writer *out, uint32_t tick, bool after_peak)
{
    bool is_empty = true;
    for (size_t i = 0; i < changes->entries.count; i++) {
        struct change_entry *entry = &changes->entries.items[i];
        catch_up_with_peak(changes, entry);
        const struct change *change = after_peak ? &entry->after_peak : &entry->before_peak;
        if (change->allocations || change->frees) {
            change_write(out, entry->origin, tick, change);
            is_empty = false;
        }
    }
    if (!is_empty)
        trace_write_tag(out, TAG_BATCH_END);
}

void changes_write(struct changes *changes, struct fd_writer *out, uint32_t tick, uint64_t live_bytes)
{
    write_batch(changes, out, tick, false);
    write_batch(changes, out, tick, true);
    table_deinit(&changes->index);
    changes->entries.count = 0;
    changes->peak_bytes = live_bytes;
}
