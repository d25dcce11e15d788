#include "track/drain/memory_gauge.h"

/* The library has no larger range, so the target made this one up. */
enum { LARGEST_OWN_RANGE = 256 << 20 };

/* Bits of an entry in the page map. */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)
#define PAGE_IS_SHARED_OR_FILE (UINT64_C(1) << 61)
#define PAGE_IS_EXCLUSIVE (UINT64_C(1) << 56)

static uint64_t count_pages(int pagemap, uint64_t start, uint64_t size, bool is_written_first)
{
    enum { AT_ONCE = 512 };
    uint64_t entries[AT_ONCE], pages = 0;
    for (uint64_t page = start / PAGE_BYTES, end = (start + size + PAGE_BYTES - 1) / PAGE_BYTES; page < end;) {
        uint64_t wanted = end - page < AT_ONCE ? end - page : AT_ONCE;
        long length = SYSCALL(SYS_pread64, pagemap, entries, wanted * sizeof *entries, page * sizeof *entries);
        if (length < (long)sizeof *entries)
            break;
        for (size_t i = 0; i < (size_t)length / sizeof *entries; i++, page++) {
            /* A page that was only read is present too, as the kernel's one page of zeroes. That is never exclusive. */
            uint64_t entry = entries[i]; /* NOLINT(clang-analyzer-core.uninitialized.Assign): the kernel filled it. */
            bool is_held =
                entry & PAGE_IS_SWAPPED || (entry & PAGE_IS_PRESENT && (is_written_first || entry & PAGE_IS_EXCLUSIVE));
            pages += is_held && !(entry & PAGE_IS_SHARED_OR_FILE);
        }
    }
    return pages * PAGE_BYTES;
}

uint64_t pagemap_count_anonymous(int pagemap, uint64_t start, uint64_t size)
{
    return count_pages(pagemap, start, size, false);
}

static uint64_t measure_own_ranges(const struct memory_gauge *gauge, const struct own_memory *own)
{
    int pagemap = gauge->open_entry(gauge->context, "pagemap");
    if (pagemap < 0)
        return 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < MAX_OWN_RANGES; i++) {
        uint64_t size = own->ranges[i].size;
        if (size <= LARGEST_OWN_RANGE)
            bytes += count_pages(pagemap, own->ranges[i].start, size, own->ranges[i].is_written_first);
    }
    SYSCALL(SYS_close, pagemap);
    return bytes;
}

/* The value of a line such as "\nVmRSS:   1234 kB", in bytes. */
static uint64_t status_size(const char *status, const char *key)
{
    return status_number(status, key) * 1024;
}

struct memory_use memory_gauge_read(struct memory_gauge *gauge, const struct channel *channel)
{
    char status[STATUS_FILE_SIZE];
    descriptor_read_start(gauge->open_entry(gauge->context, "status"), status, sizeof status);
    uint64_t resident = status_size(status, "\nVmRSS:");
    uint64_t gross = status_size(status, "\nRssAnon:") + status_size(status, "\nVmSwap:");
    uint64_t in_ranges = gross && gross != gauge->gross_anonymous ? measure_own_ranges(gauge, &channel->own_memory) : 0;
    if (in_ranges > gauge->in_own_ranges)
        gauge->in_own_ranges = in_ranges;
    gauge->gross_anonymous = gross;
    uint64_t own = gauge->in_own_ranges + channel->own_memory.other_bytes;
    return (struct memory_use){resident, gross > own ? gross - own : 0};
}
