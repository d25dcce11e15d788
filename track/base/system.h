/* System calls for code in a target. Unlike libc's, they leave errno alone, and no one can cancel or interpose them. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>

#ifdef __x86_64__
#include "track/base/x86_64/cpu.h"
#else
#error "heapattach supports x86-64 only"
#endif

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Set by the library once the process is in a sandbox. Every SYSCALL() then fails, without reaching the kernel. */
extern _Atomic bool system_calls_are_barred __attribute__((visibility("hidden")));

/* Returns a negative errno on failure. */
#define SYSCALL(...) SYSCALL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SYSCALL_PADDED(number, a, b, c, d, e, f, ...) \
    system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static inline long system_call(long number, long a, long b, long c, long d, long e, long f)
{
    return system_calls_are_barred ? -EPERM : cpu_syscall(number, a, b, c, d, e, f);
}

enum { NS_PER_MS = 1000000, NS_PER_SECOND = 1000000000 };

static inline uintptr_t page_start(uintptr_t address)
{
    return address & -(uintptr_t)PAGE_BYTES;
}

static inline size_t whole_pages(size_t size)
{
    return page_start(size + PAGE_BYTES - 1);
}

/* Zeroed pages that take memory only once touched, or NULL. */
void *pages_map(size_t size);
/* The first `size` bytes of a shared file, or NULL. */
void *pages_map_file(int fd, size_t size);
/* Another mapping of a shared file, which starts at a page that is mapped already and may reach further. Or NULL. */
void *pages_map_again(void *first_page, size_t size);
bool pages_can_be_mapped_again(void *first_page);
void pages_unmap(void *pages, size_t size);
/* A forked child finds these private pages zeroed. Returns 0 or a negative errno. */
long pages_keep_from_children(void *pages, size_t size);
/* Makes room for `size` bytes and keeps the contents. The pages may move. */
bool pages_reserve(void *pages_pointer, size_t *capacity, size_t size);

/* Whether the process's limits leave room for this much more address space, and this much more private memory. */
bool pages_are_available(size_t address_space, size_t data);
/* From now on, a mapping fails if it would leave the process less room than this. */
void pages_leave_free(size_t address_space, size_t data);

/* Growing a file past the process's limit raises SIGXFSZ. */
bool file_size_is_allowed(size_t size);

/* These ask the kernel, so they never fault. */
bool address_is_readable(uintptr_t address);
bool address_is_writable(uintptr_t address);

/* The word may be shared between processes. */
void futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout_ns);
void futex_wake(_Atomic uint32_t *word, int count);

/* A thread can turn off the CPU's counter for itself. Reading that, or the clock, would then be fatal. */
bool clock_is_readable(void);
uint64_t monotonic_ns(void);
/* Gives monotonic_ns() a function to call in place of clock_gettime(). */
void monotonic_use(void *read_clock);

/* Reads the start of a file as a string, which is empty on failure, and returns its length. */
size_t file_read_start(const char *path, char *text, size_t size);
/* The same from a descriptor, which it closes. A negative one is a failure. */
size_t descriptor_read_start(long fd, char *text, size_t size);

/* The number at the start of the text, or 0. */
uint64_t decimal_number(const char *text);

/* Enough for /proc/PID/status, where a long list of groups comes before the rest. */
enum { STATUS_FILE_SIZE = 16384 };

/* The number on the line that starts with a key such as "\nVmRSS:", or 0. */
uint64_t status_number(const char *status, const char *key);
