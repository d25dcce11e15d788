#include "track/system.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static void *map_lazily(size_t size, int flags, int fd)
{
    /* After mlockall(MCL_FUTURE), an accessible mapping would be filled in and pinned whole. */
    long pages = SYSCALL(SYS_mmap, NULL, size, PROT_NONE, flags | MAP_NORESERVE, fd, 0);
    if (pages < 0)
        return NULL;
    SYSCALL(SYS_munlock, pages, size);
    if (SYSCALL(SYS_mprotect, pages, size, PROT_READ | PROT_WRITE) < 0) {
        pages_unmap((void *)pages, size);
        return NULL;
    }
    return (void *)pages;
}

void *pages_map(size_t size)
{
    return map_lazily(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

void *pages_map_file(int fd, size_t size)
{
    void *pages = map_lazily(size, MAP_SHARED, fd);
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
    /* The kernel copies the signal set in before it rejects the operation. */
    return address >= PAGE_BYTES && SYSCALL(SYS_rt_sigprocmask, -1, address & -(uintptr_t)8, NULL, 8) == -EINVAL;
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
