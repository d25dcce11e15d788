#include "attach/ptrace/safe_point.h"

#include "attach/process/procfs.h"
#include "track/channel/entry_plan.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>

/* Deeper frames do not matter: the allocator calls nothing that deep, and the loader's lock is checked separately. */
enum { MOST_FRAMES = 128 };

static const char in_allocator[] = "it is inside the allocator";
static const char in_loader[] = "it is inside the dynamic loader";
static const char in_libc[] = "it is inside a C library function that holds a lock";

static bool is_function(const Elf64_Sym *symbol)
{
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
}

/*
 * A function that ends by jumping to a static helper leaves no frame of its own, and the helper has no symbol. Such
 * helpers lie next to it, so its range is widened up to the nearest exported functions.
 */
static void widen_over_unnamed_code(struct code_range *range, const struct object_symbols *symbols,
                                    const struct mapped_object *object)
{
    uint64_t start = object->code_start, end = object->code_end;
    for (size_t i = 0; i < symbols->count; i++) {
        const Elf64_Sym *other = &symbols->items[i];
        uint64_t address = object->bias + other->st_value;
        if (is_function(other) && address < range->start)
            start = MAX(start, address + other->st_size);
        if (is_function(other) && address > range->start)
            end = MIN(end, address);
    }
    range->start = start;
    range->end = end;
}

static void add_ranges(struct safe_points *points, const struct program_module *module,
                       const struct object_symbols *symbols)
{
    for (size_t i = 0; i < symbols->count; i++) {
        const Elf64_Sym *symbol = &symbols->items[i];
        const char *name = symbols->names + symbol->st_name;
        uint64_t start = module->object.bias + symbol->st_value;
        if (!is_function(symbol) || !object_contains(&module->object, start))
            continue;
        struct code_range range = {start, start + symbol->st_size, libc_classify_function(name)};
        if (range.kind == FUNCTION_HARMLESS)
            continue;
        if (module->role == ROLE_LIBC && (range.kind == FUNCTION_ALLOCATES || range.kind == FUNCTION_TAKES_FORK_LOCK))
            widen_over_unnamed_code(&range, symbols, &module->object);
        ARRAY_PUSH(&points->ranges, range);
    }
}

void safe_points_init(struct safe_points *points, const struct program *program, const struct libc *libc,
                      bool will_allocate)
{
    *points = (struct safe_points){
        .program = program, .libc = libc, .backtrace = backtrace_create(program), .will_allocate = will_allocate};
    for (size_t i = 0; i < program->modules.count; i++) {
        const struct program_module *module = &program->modules.items[i];
        if (module->role != ROLE_LIBC && module->role != ROLE_HOLDS_ALLOCATOR)
            continue;
        points->needs_main_thread |= will_allocate && object_find_address(&module->object, "__tsan_init");
        points->allocator_is_mixed_in |= will_allocate && module->role == ROLE_HOLDS_ALLOCATOR;
        struct object_symbols symbols;
        object_symbols_init(&symbols, &module->object);
        add_ranges(points, module, &symbols);
        if (module == program->libc)
            points->libc_symbols = symbols;
        else
            object_symbols_deinit(&symbols);
    }
}

void safe_points_deinit(struct safe_points *points)
{
    backtrace_destroy(points->backtrace);
    object_symbols_deinit(&points->libc_symbols);
    free(points->ranges.items);
    *points = (struct safe_points){0};
}

static enum libc_function_kind classify_address(const struct safe_points *points, uint64_t address)
{
    for (size_t i = 0; i < points->ranges.count; i++)
        if (address >= points->ranges.items[i].start && address < points->ranges.items[i].end)
            return points->ranges.items[i].kind;
    return FUNCTION_HARMLESS;
}

/* The exported function of libc at an address, or NULL. */
static const char *name_in_libc(const struct safe_points *points, uint64_t address)
{
    const struct object_symbols *symbols = &points->libc_symbols;
    uint64_t offset = address - points->program->libc->object.bias;
    for (size_t i = 0; i < symbols->count; i++)
        if (is_function(&symbols->items[i]) && offset - symbols->items[i].st_value < symbols->items[i].st_size)
            return symbols->names + symbols->items[i].st_name;
    return NULL;
}

/* Fails for a thread made by a bare clone, which shares the thread-local state of its creator. */
static bool read_own_id(const struct tracee *tracee, pid_t *own_id)
{
    const struct process *process = tracee->process;
    if (!libc_read_thread_id(tracee, own_id))
        return false;
    if (*own_id == tracee->id || tracee->id == process->pid)
        return true;
    char *status = procfs_read(process->directory, "task/%d/status", tracee->id);
    bool is_own = *own_id == procfs_number(status, "NSpid", UINT_MAX);
    free(status);
    return is_own;
}

/* What the frames say, innermost first. */
struct frames_seen {
    const cpu_registers *registers;
    size_t depth;
    size_t libc_depth;   /* How many frames from the top are libc's or the loader's. */
    uint64_t libc_entry; /* The outermost of those. */
    bool loader_open;    /* A frame of the loader has been seen, and not yet the dlopen or dlclose that called it. */
};

static const char *check_function(const struct safe_points *points, const struct frames_seen *seen,
                                  enum libc_function_kind kind, uint64_t address)
{
    if (kind == FUNCTION_HOLDS_LOCK)
        return in_libc;
    if (!points->will_allocate)
        return NULL;
    if (kind == FUNCTION_ALLOCATES) {
        bool is_unlocked = program_find(points->program, address) == points->program->libc &&
                           libc_allocator_is_unlocked(seen->registers, name_in_libc(points, address), seen->depth);
        return is_unlocked ? NULL : in_allocator;
    }
    /* That lock is recursive, so only a thread that may be half-way through taking or dropping it is in the way. */
    bool runs_in_libc = seen->libc_depth == seen->depth && cpu_syscall_number(seen->registers) < 0;
    return kind == FUNCTION_TAKES_FORK_LOCK && runs_in_libc ? in_libc : NULL;
}

static const char *check_frame(const struct safe_points *points, struct frames_seen *seen, uint64_t address)
{
    const struct program_module *module = program_find(points->program, address);
    enum module_role role = module ? module->role : ROLE_ORDINARY;
    if (role == ROLE_ALLOCATOR && points->will_allocate)
        return in_allocator;
    const struct mapping *mapping = module ? NULL : maps_find(&points->program->maps, address);
    if (role == ROLE_HEAPATTACH || (mapping && maps_is_memfd(mapping, PAD_MEMFD_NAME)))
        return "it is inside heapattach's own hooks";
    enum libc_function_kind kind = classify_address(points, address);
    const char *obstacle = check_function(points, seen, kind, address);
    if (obstacle)
        return obstacle;

    /*
     * The loader's code is safe only if dlopen or its kind called it, because then the load lock has already told
     * whether anything is half-done. Start-up and lazy binding take no lock.
     */
    seen->loader_open = (seen->loader_open && kind != FUNCTION_ENTERS_LOADER) || role == ROLE_LOADER;
    if (role != ROLE_LIBC && role != ROLE_LOADER)
        return seen->loader_open ? in_loader : NULL;
    if (seen->libc_depth == seen->depth) {
        seen->libc_depth++;
        seen->libc_entry = address;
    }
    return NULL;
}

/* An allocator in the executable cannot be told from its other code. So the thread must be waiting, and not for a lock.
 */
static bool waits_outside_allocator(const struct safe_points *points, const struct tracee *tracee,
                                    const struct frames_seen *seen)
{
    if (!tracee_is_blocked(tracee))
        return false;
    if (cpu_syscall_number(&tracee->registers) != SYS_futex)
        return true;
    const char *entry = name_in_libc(points, seen->libc_entry);
    return seen->libc_depth > 1 && !(entry && libc_function_waits_for_lock(entry));
}

/*
 * A server may fork from a signal handler, as PostgreSQL does, and the child then runs below that frame for good. It
 * is harmless if the signal came while the server waited for one.
 */
static bool is_inherited_handler(const struct safe_points *points, const struct tracee *tracee, uint64_t interrupted)
{
    static const char *const waits[] = {"select",     "poll",    "epoll_wait", "epoll_pwait",
                                        "sigsuspend", "sigmask", "sigprocmask"};
    const char *name = name_in_libc(points, interrupted);
    struct task_stat stat;
    if (!name || !procfs_read_thread_stat(tracee->process, tracee->process->pid, &stat) ||
        !(stat.flags & TASK_FORKED_WITHOUT_EXEC))
        return false;
    for (size_t i = 0; i < LENGTH_OF(waits); i++)
        if (strstr(name, waits[i]))
            return true;
    return false;
}

static const char *check_stack(const struct safe_points *points, const struct tracee *tracee)
{
    struct frames_seen seen = {.registers = &tracee->registers};
    backtrace_begin(points->backtrace, &tracee->registers);
    for (uint64_t address; seen.depth < MOST_FRAMES && backtrace_next(points->backtrace, &address); seen.depth++) {
        if (cpu_is_sigreturn(tracee->process, address) &&
            !(backtrace_next(points->backtrace, &address) && is_inherited_handler(points, tracee, address)))
            return "it is inside a signal handler";
        /* A call can be the last instruction of its function. */
        const char *obstacle = check_frame(points, &seen, address - (seen.depth > 0));
        if (obstacle)
            return obstacle;
    }
    if (seen.loader_open)
        return in_loader;
    if (!seen.depth || seen.libc_depth == seen.depth)
        return tracee_is_blocked(tracee) && seen.depth > 1 ? NULL : "it is starting or ending";
    if (points->allocator_is_mixed_in && !waits_outside_allocator(points, tracee, &seen))
        return "it never waits, and may be inside the allocator that is linked into it";
    /*
     * If the outermost frame in libc has no name, an unknown function has jumped to it, and may hold a lock. Only when
     * it calls nothing is it taken for a variant of memcpy or the like.
     */
    if (points->will_allocate && !tracee_is_blocked(tracee) && seen.libc_depth > 1 &&
        program_find(points->program, seen.libc_entry) == points->program->libc &&
        !name_in_libc(points, seen.libc_entry))
        return in_libc;
    return NULL;
}

const char *safe_points_find_obstacle(const struct safe_points *points, const struct tracee *tracee)
{
    pid_t own_id;
    if (!read_own_id(tracee, &own_id))
        return "it shares its thread-local state with another thread";
    /* ThreadSanitizer has an idle thread of its own, on which its malloc crashes. */
    if (points->needs_main_thread && tracee->id != tracee->process->pid)
        return "only the main thread of a program under ThreadSanitizer is safe";
    if (libc_is_changing_loader(points->libc, points->program, tracee, own_id, points->will_allocate))
        return in_loader;
    return check_stack(points, tracee);
}
