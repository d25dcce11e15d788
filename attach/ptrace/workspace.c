#include "attach/ptrace/workspace.h"

#include "attach/ptrace/libc.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>

enum { ROOM_FOR_A_HANDLER = 1 << 16 };

/* The stack that the thread was born with. It may be running on another, that of a coroutine. */
struct native_stack {
    uint64_t start, end;
    uint64_t lowest_usable;
    bool grows;
};

static bool find_native_stack(const struct tracee *tracee, const struct maps *maps, struct native_stack *stack)
{
    struct libc_stack given;
    if (libc_find_thread_stack(tracee, &given)) {
        *stack = (struct native_stack){given.start, given.end, given.guard_end, false};
        /* A runtime may have put guard pages of its own inside it. */
        const struct mapping *mapping = maps_find(maps, stack->end);
        if (mapping)
            stack->lowest_usable = MAX(stack->lowest_usable, mapping->start);
        return mapping && mapping->protection & PROT_WRITE;
    }
    for (size_t i = maps->mappings.count; tracee->id == tracee->process->pid && i-- > 0;) {
        const struct mapping *mapping = &maps->mappings.items[i];
        if (strcmp(mapping->path, "[stack]") != 0)
            continue;
        *stack = (struct native_stack){mapping->start, mapping->end, mapping->start, true};
        /* Locking or protecting a part splits the stack into several mappings. */
        for (; i > 0 && mapping[-1].end == stack->start; i--)
            stack->start = (--mapping)->start;
        stack->grows = stack->start == stack->lowest_usable;
        return true;
    }
    return false;
}

static bool is_untouched(const struct tracee *tracee, uint64_t address, unsigned char *contents, size_t size)
{
    return process_read(tracee->process, address, contents, size) && !contents[0] &&
           memcmp(contents, contents + 1, size - 1) == 0;
}

uint64_t workspace_find(const struct tracee *tracee, const struct maps *maps, void *contents, size_t size)
{
    uint64_t top = cpu_stack_pointer(&tracee->registers) - cpu_red_zone;
    struct native_stack stack;
    if (!maps_find(maps, top + cpu_red_zone) || !find_native_stack(tracee, maps, &stack))
        return 0;
    bool is_native = top + cpu_red_zone >= stack.start && top < stack.end;
    uint64_t bottom = stack.lowest_usable + sizeof(struct timespec), limit = is_native ? top : stack.end;
    bool has_room = limit >= bottom + size;

    /* A program may keep a coroutine's stack inside this one, with live data below it. So the far end is tried first.
     */
    uint64_t address = stack.grows ? bottom : bottom + MIN((limit - bottom - size) / 2, ROOM_FOR_A_HANDLER);
    if (has_room && is_untouched(tracee, address, contents, size))
        return address;
    if (stack.grows && !is_native)
        return is_untouched(tracee, stack.start - size, contents, size) ? stack.start - size : 0;
    if (is_native && (has_room || stack.grows) && process_read(tracee->process, top - size, contents, size))
        return top - size;
    return 0;
}

uint64_t workspace_find_lasting(const struct tracee *tracee, const struct maps *maps)
{
    /* The far end of the stack, if a signal handler would not reach it. The words above it show that it is unused. */
    uint64_t top = cpu_stack_pointer(&tracee->registers);
    struct native_stack stack;
    unsigned char above[256];
    bool is_free = find_native_stack(tracee, maps, &stack) && top < stack.end &&
                   top > stack.lowest_usable + ROOM_FOR_A_HANDLER / 2 &&
                   is_untouched(tracee, stack.lowest_usable + sizeof(struct timespec), above, sizeof above);
    return is_free ? stack.lowest_usable : 0;
}

bool workspace_is_on_native_stack(const struct tracee *tracee, const struct maps *maps)
{
    uint64_t top = cpu_stack_pointer(&tracee->registers);
    struct native_stack stack;
    return find_native_stack(tracee, maps, &stack) && top >= stack.start && top < stack.end;
}
