#include "attach/analysis/spans.h"

#include <stdlib.h>

void spans_add(struct spans *spans, struct span span, uint64_t bucket_ms)
{
    span.birth_ms -= span.birth_ms % bucket_ms;
    span.death_ms -= span.death_ms % bucket_ms;
    if (span.birth_ms == span.death_ms || spans->has_overflowed)
        return;
    uint32_t number;
    if (!index_add(&spans->index, hash_combine(hash_combine(span.owner, span.birth_ms), span.death_ms), &number)) {
        spans->list.items[number].frees += span.frees;
        spans->list.items[number].bytes += span.bytes;
        spans->list.items[number].temporary += span.temporary;
    } else if (number < SPANS_MAX) {
        ARRAY_PUSH(&spans->list, span);
    } else {
        spans_deinit(spans);
        *spans = (struct spans){.has_overflowed = true};
    }
}

void spans_coarsen(struct spans *spans, uint64_t bucket_ms)
{
    struct spans fine = *spans;
    *spans = (struct spans){.has_overflowed = fine.has_overflowed};
    for (size_t i = 0; i < fine.list.count; i++)
        spans_add(spans, fine.list.items[i], bucket_ms);
    spans_deinit(&fine);
}

void spans_deinit(struct spans *spans)
{
    free(spans->list.items);
    index_deinit(&spans->index);
}
