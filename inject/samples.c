#include "inject/samples.h"

#include <sys/mman.h>

enum {
    HASHES_PER_BUCKET = 4,
    BUCKET_COUNT = (1 << SAMPLE_FILTER_BITS) / HASHES_PER_BUCKET,
    BUCKET_SIZE = CACHE_LINE / sizeof(uintptr_t),
    OVERFLOWED = 0x80, /* A bit in the filter that is never cleared: some sample with that hash found no room. */
};

_Alignas(PAGE_BYTES) _Atomic uint8_t sample_filter[1 << SAMPLE_FILTER_BITS];

/* Never unmapped, because hooks read it without announcing themselves. */
static _Atomic uintptr_t (*buckets)[BUCKET_SIZE];

bool samples_init(struct own_range *memory)
{
    size_t size = BUCKET_COUNT * sizeof *buckets;
    if (!buckets && !(buckets = pages_map(size)))
        return false;
    pages_keep_from_children(buckets, size);
    pages_keep_from_children(sample_filter, sizeof sample_filter);
    own_range_set(memory, buckets, size, false);
    return true;
}

void samples_clear(void)
{
    SYSCALL(SYS_madvise, sample_filter, sizeof sample_filter, MADV_DONTNEED);
    if (buckets)
        SYSCALL(SYS_madvise, buckets, BUCKET_COUNT * sizeof *buckets, MADV_DONTNEED);
}

static bool replace(uintptr_t address, uintptr_t old, uintptr_t value)
{
    _Atomic uintptr_t *bucket = buckets[sample_hash(address) / HASHES_PER_BUCKET];
    for (size_t i = 0; i < BUCKET_SIZE; i++)
        if (bucket[i] == old && atomic_compare_exchange_strong(&bucket[i], &(uintptr_t){old}, value))
            return true;
    return false;
}

void samples_add(uintptr_t address)
{
    /* It is there already if its last free went unseen. */
    if (replace(address, address, address))
        return;
    if (replace(address, 0, address))
        sample_filter[sample_hash(address)]++;
    else
        sample_filter[sample_hash(address)] |= OVERFLOWED;
}

bool samples_remove(uintptr_t address)
{
    if (!replace(address, address, 0))
        return sample_filter[sample_hash(address)] & OVERFLOWED;
    sample_filter[sample_hash(address)]--;
    return true;
}
