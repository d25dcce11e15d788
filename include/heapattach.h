/*
 * heapattach's API for programs, in C and C++.
 *
 * The mark and report calls need no library. They test one pointer and do nothing until the program is recorded, in
 * whichever way. heapattach_start() and heapattach_stop() need -lheapattach.
 *
 * SPDX-License-Identifier: MIT
 */
#ifndef HEAPATTACH_H
#define HEAPATTACH_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/*
 * Starts writing a raw trace from a thread of the library's own. `output` is a path, in which %p is the pid, or "-",
 * "stderr" or "fd:N". Returns 0, or -1 with errno set: EBUSY if the process is being recorded, EWOULDBLOCK if another
 * process is writing that file, or what open() gave.
 */
int heapattach_start(const char *output);

/* Completes the trace, as exit() also does. Returns 0, or -1 with errno set if none was started or a write failed. */
int heapattach_stop(void);

/* Puts a named point in time into the trace. The label is cut at 1000 bytes. */
void heapattach_mark(const char *label);

/* For pool allocators. Report a block after taking it from the pool, and before giving it back. */
void heapattach_report_alloc(const void *block, size_t size);
void heapattach_report_realloc(const void *old_block, size_t size, const void *new_block);
void heapattach_report_free(const void *block);

#pragma GCC visibility pop

/* The rest is how those four calls reach a library that arrives later. */

struct heapattach_calls {
    void (*mark)(const char *);
    void (*report_alloc)(const void *, size_t);
    void (*report_realloc)(const void *, size_t, const void *);
    void (*report_free)(const void *);
};

#define HEAPATTACH_NOTE_NAME "heapattach"
#define HEAPATTACH_NOTE_TYPE 1

#ifndef HEAPATTACH_BUILDING_LIBRARY

/* Each module has one such pointer. The library finds it through the ELF note, which survives stripping. */
extern const struct heapattach_calls *volatile heapattach_calls_1;
/* NOLINTNEXTLINE(misc-definitions-in-headers) */
__attribute__((weak, used, visibility("hidden"))) const struct heapattach_calls *volatile heapattach_calls_1;
__asm__(".pushsection .note.heapattach, \"a\", %note\n"
        ".balign 4\n"
        ".long 11, 4, 1\n"
        ".asciz \"" HEAPATTACH_NOTE_NAME "\"\n"
        ".balign 4\n"
        ".long heapattach_calls_1 - .\n"
        ".popsection");

/* The arguments are evaluated once, recorded or not. The asm keeps the caller's frame on the stack. */
#define HEAPATTACH_CALL_(name, ...)                                            \
    __extension__({                                                            \
        const struct heapattach_calls *heapattach_calls_ = heapattach_calls_1; \
        if (__builtin_expect(!!heapattach_calls_, 0))                          \
            heapattach_calls_->name(__VA_ARGS__);                              \
        else                                                                   \
            heapattach_skip_##name(__VA_ARGS__);                               \
        __asm__ __volatile__("");                                              \
    })

static __inline__ void heapattach_skip_mark(const char *label)
{
    (void)label;
}

static __inline__ void heapattach_skip_report_alloc(const void *block, size_t size)
{
    (void)block, (void)size;
}

static __inline__ void heapattach_skip_report_realloc(const void *old_block, size_t size, const void *new_block)
{
    (void)old_block, (void)size, (void)new_block;
}

static __inline__ void heapattach_skip_report_free(const void *block)
{
    (void)block;
}

#define heapattach_mark(...) HEAPATTACH_CALL_(mark, __VA_ARGS__)
#define heapattach_report_alloc(...) HEAPATTACH_CALL_(report_alloc, __VA_ARGS__)
#define heapattach_report_realloc(...) HEAPATTACH_CALL_(report_realloc, __VA_ARGS__)
#define heapattach_report_free(...) HEAPATTACH_CALL_(report_free, __VA_ARGS__)

#endif

#ifdef __cplusplus
}
#endif

#endif
