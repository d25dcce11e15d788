/* glibc's record of a thread, its private struct pthread. */
#include "attach/ptrace/libc.h"

enum { RECORD_WORDS = 256, RECORD_DISTANCE_FROM_TOP = 1 << 16 };

#if defined(__x86_64__)
enum { RECORD_FROM_THREAD_POINTER = 0, ID_OFFSET = 0x2d0 };
#endif

static uint64_t find_record(const struct tracee *tracee)
{
    return cpu_thread_register(&tracee->registers) + RECORD_FROM_THREAD_POINTER;
}

bool libc_read_thread_id(const struct tracee *tracee, pid_t *id)
{
    return process_read(tracee->process, find_record(tracee) + ID_OFFSET, id, sizeof *id);
}

/* The record is at the top of the stack, and has that stack's address, size and guard size in a row. */
bool libc_find_thread_stack(const struct tracee *tracee, struct libc_stack *stack)
{
    uint64_t record = find_record(tracee), words[RECORD_WORDS];
    if (!process_read(tracee->process, record, words, sizeof words))
        return false;
    for (size_t i = 0; i + 2 < LENGTH_OF(words); i++) {
        uint64_t start = words[i], size = words[i + 1], guard = words[i + 2];
        if (start && start < record && size > record - start && size - (record - start) < RECORD_DISTANCE_FROM_TOP &&
            guard < record - start) {
            *stack = (struct libc_stack){start, start + guard, record};
            return true;
        }
    }
    return false;
}
