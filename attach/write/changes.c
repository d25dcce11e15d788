#include "attach/write/changes.h"

#include <stdlib.h>

struct change_entry {
    struct change_origin origin;
    uint64_t peak_number; /* As of the last change. If there was a new peak since, `after_peak` came before it. */
    struct block_sums before_peak, after_peak;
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
    struct block_sums *before = &entry->before_peak, *after = &entry->after_peak;
    *before = (struct block_sums){before->allocations + after->allocations,
                                  before->bytes + after->bytes,
                                  before->frees + after->frees,
                                  before->freed + after->freed,
                                  before->temporary + after->temporary,
                                  before->missed + after->missed,
                                  before->allocated_variance,
                                  before->freed_variance};
    sample_variance_add(&before->allocated_variance, after->allocated_variance, 1);
    sample_variance_add(&before->freed_variance, after->freed_variance, 1);
    *after = (struct block_sums){0};
    entry->peak_number = changes->peak_number;
}

struct block_sums *changes_for(struct changes *changes, struct change_origin origin)
{
    bool added;
    uint64_t key =
        hash_combine((uint64_t)origin.thread << 32 | origin.node, (uint64_t)origin.tick << 1 | origin.is_large) | 1;
    struct table_entry *place = xchecked(table_insert(&changes->index, key, &added));
    if (added) {
        place->value = changes->entries.count;
        ARRAY_PUSH(&changes->entries, (struct change_entry){.origin = origin});
    }
    struct change_entry *entry = &changes->entries.items[place->value];
    catch_up_with_peak(changes, entry);
    return &entry->after_peak;
}

static uint64_t variance_field(double variance)
{
    return variance < 0x1p64 ? (uint64_t)variance : UINT64_MAX;
}

static void write_change(struct fd_writer *out, struct change_origin origin, uint32_t tick,
                         const struct block_sums *change, bool is_sampled)
{
    trace_write_change(out,
                       &(struct change_fields){.node = origin.node,
                                               .thread = origin.thread,
                                               .age = tick - origin.tick,
                                               .allocations = change->allocations,
                                               .bytes = change->bytes,
                                               .frees = change->frees,
                                               .freed = change->freed,
                                               .temporary = change->temporary,
                                               .missed = change->missed,
                                               .variances = {variance_field(change->allocated_variance.count),
                                                             variance_field(change->allocated_variance.bytes),
                                                             variance_field(change->freed_variance.count),
                                                             variance_field(change->freed_variance.bytes)}},
                       is_sampled);
}

static void write_batch(struct changes *changes, struct fd_writer *out, uint32_t tick, bool is_sampled, bool after_peak)
{
    bool is_empty = true;
    for (size_t i = 0; i < changes->entries.count; i++) {
        struct change_entry *entry = &changes->entries.items[i];
        catch_up_with_peak(changes, entry);
        const struct block_sums *change = after_peak ? &entry->after_peak : &entry->before_peak;
        if (change->allocations || change->frees) {
            write_change(out, entry->origin, tick, change, is_sampled);
            is_empty = false;
        }
    }
    if (!is_empty)
        trace_write_tag(out, TAG_BATCH_END);
}

void changes_write(struct changes *changes, struct fd_writer *out, uint32_t tick, bool is_sampled)
{
    write_batch(changes, out, tick, is_sampled, false);
    write_batch(changes, out, tick, is_sampled, true);
    table_deinit(&changes->index);
    changes->entries.count = 0;
}
