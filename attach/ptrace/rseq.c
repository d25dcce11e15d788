#include "attach/ptrace/rseq.h"

#include <linux/rseq.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/ptrace.h>

enum {
    GET_RSEQ_CONFIGURATION = 0x420f,
    AREA_SIZE = 32, /* Also its alignment, and that of a sequence's description. */
    MOST_PROCESSORS = 1 << 16,
    LARGEST_SEARCH = 1 << 20,
    THREAD_RECORD_SIZE = 4096,
};

/* The start of the kernel's struct rseq, whose last field has changed its type between releases. */
struct rseq_area {
    uint32_t processor_at_start, processor;
    uint64_t sequence;
};

/* Returns the address to abort to, or 0 if the area does not describe the code that the thread is in. */
static uint64_t find_abort_address(const struct tracee *tracee, const struct rseq_area *area)
{
    struct rseq_cs sequence;
    bool is_inside = area->sequence && process_read(tracee->process, area->sequence, &sequence, sizeof sequence) &&
                     !sequence.version &&
                     cpu_instruction_pointer(&tracee->registers) - sequence.start_ip < sequence.post_commit_offset &&
                     sequence.abort_ip - sequence.start_ip >= sequence.post_commit_offset;
    return is_inside ? sequence.abort_ip : 0;
}

static bool is_in_same_mapping(const struct maps *maps, uint64_t address, uint64_t other)
{
    return maps_find(maps, address) && maps_find(maps, address) == maps_find(maps, other);
}

/* Looks at each place between two addresses where an area could lie. */
static uint64_t search_range(const struct tracee *tracee, const struct maps *maps, uint64_t start, uint64_t end)
{
    start = roundup(start, (uint64_t)AREA_SIZE);
    size_t count = end > start ? (end - start) / AREA_SIZE : 0;
    char *bytes = xcalloc(count + 1, AREA_SIZE);
    uint64_t found = 0;
    if (!process_read(tracee->process, start, bytes, count * AREA_SIZE))
        count = 0;
    for (size_t i = 0; i < count && !found; i++) {
        const struct rseq_area *area = (const void *)(bytes + i * AREA_SIZE);
        if (area->processor < MOST_PROCESSORS && area->processor == area->processor_at_start &&
            area->sequence % AREA_SIZE == 0)
            found = find_abort_address(tracee, area);
        if (!is_in_same_mapping(maps, found, cpu_instruction_pointer(&tracee->registers)))
            found = 0;
    }
    free(bytes);
    return found;
}

/* Searches `below` bytes before an address and `above` from it on, within its mapping. */
static uint64_t search_around(const struct tracee *tracee, const struct maps *maps, uint64_t address, uint64_t below,
                              uint64_t above)
{
    const struct mapping *mapping = maps_find(maps, address);
    if (!mapping || mapping->shared)
        return 0;
    return search_range(tracee, maps, address - MIN(below, address - mapping->start),
                        MIN(address + above, mapping->end));
}

/*
 * Before Linux 5.13 the kernel does not say where the thread's area is. glibc, tcmalloc and librseq keep it in static
 * thread-local storage. Code that keeps it elsewhere has its address in a register.
 */
static uint64_t search_for_area(const struct tracee *tracee, const struct maps *maps)
{
    uint64_t thread_pointer = cpu_thread_register(&tracee->registers), value;
    uint64_t above_stack = thread_pointer - cpu_stack_pointer(&tracee->registers);
    uint64_t below = cpu_tls_lies_below ? MIN(above_stack, LARGEST_SEARCH) : THREAD_RECORD_SIZE;
    uint64_t found =
        search_around(tracee, maps, thread_pointer, below, cpu_tls_lies_below ? THREAD_RECORD_SIZE : LARGEST_SEARCH);
    for (int i = 0; !found && cpu_unwind_register(&tracee->registers, i, &value); i++)
        found = search_around(tracee, maps, value, AREA_SIZE, AREA_SIZE);
    return found;
}

void rseq_abort(struct tracee *tracee, const struct maps *maps)
{
    struct {
        uint64_t area;
        uint32_t size, signature, flags, padding;
    } registration;
    struct rseq_area area;
    uint64_t address = 0;
    /* A sequence may make no system call. */
    if (cpu_syscall_number(&tracee->registers) >= 0)
        return;
    if (ptrace((enum __ptrace_request)GET_RSEQ_CONFIGURATION, tracee->id, sizeof registration, &registration) <= 0)
        address = search_for_area(tracee, maps);
    else if (process_read(tracee->process, registration.area, &area, sizeof area))
        address = find_abort_address(tracee, &area);
    if (!address)
        return;
    cpu_registers registers = tracee->registers;
    cpu_jump(&registers, address, cpu_stack_pointer(&registers));
    tracee_set_registers(tracee, &registers);
}
