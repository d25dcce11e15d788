#include "track/base/system.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>

_Atomic bool system_calls_are_barred;
static size_t spare_address_space, spare_data;

static void *map_lazily(size_t size, int protection, int flags, int fd)
{
    /* After mlockall(MCL_FUTURE), an accessible mapping would be filled in and pinned whole. */
    long pages = SYSCALL(SYS_mmap, NULL, size, PROT_NONE, flags | MAP_NORESERVE, fd, 0);
    if (pages < 0)
        return NULL;
    SYSCALL(SYS_munlock, pages, size);
    if (SYSCALL(SYS_mprotect, pages, size, protection) < 0) {
        pages_unmap((void *)pages, size);
        return NULL;
    }
    return (void *)pages;
}

/* Only the kernel knows how much is in use, so this maps that much for a moment. */
static bool fits_under_limit(int resource, size_t size, int protection)
{
    struct rlimit limit = {0};
    if (SYSCALL(SYS_prlimit64, 0, resource, NULL, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY)
        return true;
    void *pages = map_lazily(size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    pages_unmap(pages, size);
    return pages != NULL;
}

bool pages_are_available(size_t address_space, size_t data)
{
    return fits_under_limit(RLIMIT_AS, address_space, PROT_NONE) &&
           (!data || fits_under_limit(RLIMIT_DATA, data, PROT_READ | PROT_WRITE));
}

bool file_size_is_allowed(size_t size)
{
    struct rlimit limit = {0};
    return SYSCALL(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) < 0 || size <= limit.rlim_cur;
}

void pages_leave_free(size_t address_space, size_t data)
{
    spare_address_space = address_space;
    spare_data = data;
}

static bool may_map(size_t size, bool is_private)
{
    return !spare_address_space || pages_are_available(size + spare_address_space, is_private ? size + spare_data : 0);
}

void *pages_map(size_t size)
{
    return may_map(size, true) ? map_lazily(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1) : NULL;
}

void *pages_map_again(void *first_page, size_t size)
{
    long pages = may_map(size, false) ? SYSCALL(SYS_mremap, first_page, 0, size, MREMAP_MAYMOVE) : -ENOMEM;
    return pages < 0 ? NULL : (void *)pages;
}

bool pages_can_be_mapped_again(void *first_page)
{
    long page = SYSCALL(SYS_mremap, first_page, 0, PAGE_BYTES, MREMAP_MAYMOVE);
    if (page > 0)
        pages_unmap((void *)page, PAGE_BYTES);
    return page != -EINVAL;
}

void *pages_map_file(int fd, size_t size)
{
    void *pages = may_map(size, false) ? map_lazily(size, PROT_READ | PROT_WRITE, MAP_SHARED, fd) : NULL;
    if (pages)
        SYSCALL(SYS_madvise, pages, size, MADV_DONTDUMP);
    return pages;
}

void pages_unmap(void *pages, size_t size)
{
    if (pages)
        SYSCALL(SYS_munmap, pages, size);
}

long pages_keep_from_children(void *pages, size_t size)
{
    return SYSCALL(SYS_madvise, pages, size, MADV_WIPEONFORK);
}

bool pages_reserve(void *pages_pointer, size_t *capacity, size_t size)
{
    if (size <= *capacity)
        return true;
    /* A small array, of which there may be one for each thread, gets no page that it does not use. */
    enum { SMALL = 4 * PAGE_BYTES };
    size_t grown = whole_pages(size <= SMALL ? size : size * 2);
    void *old, *pages = pages_map(grown);
    if (!pages)
        return false;
    memcpy(&old, pages_pointer, sizeof old);
    if (old)
        memcpy(pages, old, *capacity);
    pages_unmap(old, *capacity);
    memcpy(pages_pointer, &pages, sizeof pages);
    *capacity = grown;
    return true;
}

bool address_is_readable(uintptr_t address)
{
    /* Compares the word with 0, and moves no waiter either way. Of all calls, sandboxes forbid futex least often. */
    uint32_t unused = 0;
    if (address < PAGE_BYTES)
        return false;
    long result = SYSCALL(SYS_futex, address & -(uintptr_t)8, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &unused, 0);
    return result == 0 || result == -EAGAIN;
}

bool address_is_writable(uintptr_t address)
{
    /* Atomically adds zero. The comparison picks a value that no lock holds, so that no waiter wakes. */
    uint32_t unused = 0;
    return SYSCALL(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, address,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7ff)) >= 0;
}

void futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout_ns)
{
    struct timespec timeout = {(time_t)(timeout_ns / NS_PER_SECOND), (long)(timeout_ns % NS_PER_SECOND)};
    SYSCALL(SYS_futex, word, FUTEX_WAIT, expected, &timeout);
}

void futex_wake(_Atomic uint32_t *word, int count)
{
    SYSCALL(SYS_futex, word, FUTEX_WAKE, count);
}

static __typeof__(clock_gettime) *_Atomic monotonic_source = clock_gettime;

void monotonic_use(void *read_clock)
{
    monotonic_source = read_clock;
}

bool clock_is_readable(void)
{
    int mode = PR_TSC_ENABLE;
    SYSCALL(SYS_prctl, PR_GET_TSC, &mode);
    return mode == PR_TSC_ENABLE;
}

uint64_t monotonic_ns(void)
{
    struct timespec now;
    monotonic_source(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

size_t file_read_start(const char *path, char *text, size_t size)
{
    return descriptor_read_start(SYSCALL(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), text, size);
}

size_t descriptor_read_start(long fd, char *text, size_t size)
{
    long length = 0;
    if (fd >= 0) {
        length = SYSCALL(SYS_read, fd, text, size - 1);
        SYSCALL(SYS_close, fd);
    }
    length = length < 0 ? 0 : length;
    text[length] = '\0';
    return (size_t)length;
}

uint64_t decimal_number(const char *text)
{
    uint64_t value = 0;
    for (; *text >= '0' && *text <= '9'; text++)
        value = value * 10 + (uint64_t)(*text - '0');
    return value;
}

uint64_t status_number(const char *status, const char *key)
{
    size_t length = strlen(key);
    while (*status && (*status != '\n' || strncmp(status, key, length) != 0))
        status++;
    for (status += *status ? length : 0; *status == ' ' || *status == '\t';)
        status++;
    return decimal_number(status);
}
