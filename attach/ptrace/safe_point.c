#include "attach/ptrace/safe_point.h"

#include "attach/process/procfs.h"

#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>

/* The allocator and the loader call out only a few frames deep, or while holding a lock that is checked apart. */
enum { MOST_FRAMES = 128 };

static const char in_allocator[] = "it is inside the allocator";
static const char in_loader[] = "it is inside the dynamic loader";
static const char in_stream_list[] = "it is opening, closing or flushing streams";
static const char in_libc[] = "it is inside a C library function that holds a lock";

static const char *const allocator_functions[] = {
    "malloc",        "free",           "calloc",        "realloc",        "memalign",
    "aligned_alloc", "posix_memalign", "valloc",        "pvalloc",        "malloc_trim",
    "mallinfo",      "mallinfo2",      "mallopt",       "malloc_stats",   "malloc_info",
    "__libc_malloc", "__libc_free",    "__libc_calloc", "__libc_realloc", "__default_morecore",
};

/* They hold the allocator's locks, the list of thread stacks or the list of exit handlers. */
static const char *const locking_functions[] = {
    "fork",
    "_Fork",
    "vfork",
    "pthread_create",
    "pthread_exit",
    "pthread_detach",
    "setuid",
    "setgid",
    "seteuid",
    "setegid",
    "setreuid",
    "setregid",
    "setresuid",
    "setresgid",
    "setgroups",
    "exit",
    "_exit",
    "__cxa_atexit",
    "__cxa_finalize",
    "__register_atfork",
    "__lll_lock_wait_private",
};

/* They take the lock on the list of streams, which holds forks back while the library is loaded. */
static const char *const stream_list_functions[] = {
    "_IO_link_in",   "_IO_un_link",     "_IO_flush_all", "_IO_flush_all_linebuffered",
    "_IO_list_lock", "_IO_list_unlock", "fclose",        "pclose",
    "freopen",       "freopen64"};

static const char *const loader_functions[] = {"dlopen", "dlclose", "dlsym"};

static bool is_listed(const char *name, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (name[0] == list[i][0] && strcmp(name, list[i]) == 0)
            return true;
    return false;
}

static bool is_function(const Elf64_Sym *symbol)
{
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
}

/* malloc reaches its helpers by tail calls, and they have no names. They lie between it and the next exports. */
static void widen_over_unnamed_code(struct code_range *range, const struct object_symbols *symbols,
                                    const struct object *object)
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

static void add_ranges(struct safe_points *points, const struct module *module, const struct object_symbols *symbols)
{
    for (size_t i = 0; i < symbols->count; i++) {
        const Elf64_Sym *symbol = &symbols->items[i];
        const char *name = symbols->names + symbol->st_name;
        uint64_t start = module->object.bias + symbol->st_value;
        struct code_range range = {start, start + symbol->st_size, NULL};
        if (!is_function(symbol) || !object_contains(&module->object, start))
            continue;
        if (is_listed(name, allocator_functions, LENGTH_OF(allocator_functions))) {
            range.obstacle = in_allocator;
            if (module->role == ROLE_LIBC)
                widen_over_unnamed_code(&range, symbols, &module->object);
        } else if (is_listed(name, locking_functions, LENGTH_OF(locking_functions))) {
            range.obstacle = in_libc;
        } else if (is_listed(name, stream_list_functions, LENGTH_OF(stream_list_functions))) {
            range.obstacle = in_stream_list;
            widen_over_unnamed_code(&range, symbols, &module->object);
        } else if (!is_listed(name, loader_functions, LENGTH_OF(loader_functions))) {
            continue;
        }
        ARRAY_PUSH(&points->ranges, range);
    }
}

void safe_points_init(struct safe_points *points, const struct program *program, const struct glibc *glibc,
                      bool will_allocate)
{
    *points = (struct safe_points){
        .program = program, .glibc = glibc, .backtrace = backtrace_create(program), .will_allocate = will_allocate};
    for (size_t i = 0; i < program->modules.count; i++) {
        const struct module *module = &program->modules.items[i];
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

static const struct code_range *find_range(const struct safe_points *points, uint64_t address)
{
    for (size_t i = 0; i < points->ranges.count; i++)
        if (address >= points->ranges.items[i].start && address < points->ranges.items[i].end)
            return &points->ranges.items[i];
    return NULL;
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

/* A thread made by a bare clone lives on the thread-local state of another. */
static bool read_own_id(const struct tracee *tracee, pid_t *own_id)
{
    const struct process *process = tracee->process;
    if (!process_read(process, cpu_thread_pointer(&tracee->registers) + cpu_thread_id_offset, own_id, sizeof *own_id))
        return false;
    if (*own_id == tracee->id || tracee->id == process->pid)
        return true;
    char *status = procfs_read(process->directory, "task/%d/status", tracee->id);
    bool is_own = *own_id == procfs_number(status, "NSpid", UINT_MAX);
    free(status);
    return is_own;
}

/*
 * While dlopen still looks for its file, it has changed nothing, and glibc lets an interposed malloc call dlopen
 * again. A loop of dlopen and dlclose is outside the lock only for nanoseconds, but spends much time here.
 */
static bool is_looking_for_file(const struct safe_points *points, const struct tracee *tracee)
{
    const struct glibc *glibc = points->glibc;
    uint64_t namespace_count;
    struct r_debug debug;
    /* Before 2.34, our library may need others, and searching for them can free a path that is being searched. */
    return cpu_syscall_number(&tracee->registers) == SYS_openat && (glibc->dlerror || !points->will_allocate) &&
           object_contains(&points->program->loader->object, cpu_instruction_pointer(&tracee->registers)) &&
           process_read(tracee->process, glibc->namespace_count, &namespace_count, sizeof namespace_count) &&
           namespace_count == 1 && process_read(tracee->process, glibc->debug, &debug, sizeof debug) &&
           debug.r_state == RT_CONSISTENT;
}

static const char *check_locks(const struct safe_points *points, const struct tracee *tracee, pid_t own_id)
{
    pthread_mutex_t load, list;
    if (!process_read(tracee->process, points->glibc->load_lock, &load, sizeof load) ||
        !process_read(tracee->process, points->glibc->list_lock, &list, sizeof list))
        return in_loader;
    /* Without libpthread, an old loader only counts. */
    bool holds_load_lock = load.__data.__lock ? load.__data.__owner == own_id : load.__data.__count > 0;
    if (holds_load_lock && !(load.__data.__count == 1 && is_looking_for_file(points, tracee)))
        return in_loader;
    /* A callback of dl_iterate_phdr may call dlopen, but not half-way through taking or dropping that lock. */
    return list.__data.__lock && list.__data.__owner == own_id && !list.__data.__count ? in_loader : NULL;
}

/* What the frames say, innermost first. */
struct walk {
    const cpu_registers *registers;
    size_t depth;
    size_t libc_depth;   /* How many frames from the top are libc's or the loader's. */
    uint64_t libc_entry; /* The outermost of those. */
    bool loader_open;    /* A frame of the loader has been seen, and not yet the dlopen or dlclose that called it. */
};

/*
 * free unmaps a large block with no lock held, and a loop of such blocks is hardly ever anywhere else. The other
 * mapping that it removes is a whole heap, whose size is a power of two.
 */
static bool is_unmapping_block(const struct safe_points *points, const struct walk *walk, uint64_t address)
{
    uint64_t size = cpu_syscall_argument(walk->registers, 1);
    if (cpu_syscall_number(walk->registers) != SYS_munmap || powerof2(size) ||
        program_find(points->program, address) != points->program->libc)
        return false;
    /* The frames are munmap, perhaps one helper, and free. */
    const char *name = name_in_libc(points, address);
    return name ? strstr(name, "free") && walk->depth <= 2 : walk->depth == 1;
}

static const char *check_frame(const struct safe_points *points, struct walk *walk, uint64_t address)
{
    const struct module *module = program_find(points->program, address);
    enum module_role role = module ? module->role : ROLE_ORDINARY;
    const struct code_range *range = find_range(points, address);
    if (role == ROLE_ALLOCATOR && points->will_allocate)
        return in_allocator;
    if (role == ROLE_HEAPATTACH)
        return "it is inside heapattach's own hooks";
    if (range && range->obstacle == in_allocator && !points->will_allocate)
        range = NULL;
    /* That lock is recursive, so only a thread that is half-way through taking or dropping it is in the way. */
    if (range && range->obstacle == in_stream_list &&
        (!points->will_allocate || walk->libc_depth < walk->depth || cpu_syscall_number(walk->registers) >= 0))
        range = NULL;
    if (range && range->obstacle && !(range->obstacle == in_allocator && is_unmapping_block(points, walk, address)))
        return range->obstacle;

    /*
     * Inside dlopen and its kind, the lock tells whether anything is half-done. Other ways into the loader, such as
     * start-up and lazy binding, hold no lock to go by.
     */
    walk->loader_open = (walk->loader_open && !(range && !range->obstacle)) || role == ROLE_LOADER;
    if (role != ROLE_LIBC && role != ROLE_LOADER)
        return walk->loader_open ? in_loader : NULL;
    if (walk->libc_depth == walk->depth) {
        walk->libc_depth++;
        walk->libc_entry = address;
    }
    return NULL;
}

/* With no way to tell that allocator's code from the rest, only a wait that no allocator makes will do. */
static bool waits_outside_allocator(const struct safe_points *points, const struct tracee *tracee,
                                    const struct walk *walk)
{
    if (!tracee_is_blocked(tracee))
        return false;
    if (cpu_syscall_number(&tracee->registers) != SYS_futex)
        return true;
    const char *entry = name_in_libc(points, walk->libc_entry);
    return walk->libc_depth > 1 && !(entry && strstr(entry, "lock") && !strstr(entry, "clock"));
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
    struct walk walk = {.registers = &tracee->registers};
    backtrace_begin(points->backtrace, &tracee->registers);
    for (uint64_t address; walk.depth < MOST_FRAMES && backtrace_next(points->backtrace, &address); walk.depth++) {
        if (cpu_is_sigreturn(tracee->process, address) &&
            !(backtrace_next(points->backtrace, &address) && is_inherited_handler(points, tracee, address)))
            return "it is inside a signal handler";
        /* A call can be the last instruction of its function. */
        const char *obstacle = check_frame(points, &walk, address - (walk.depth > 0));
        if (obstacle)
            return obstacle;
    }
    if (walk.loader_open)
        return in_loader;
    if (!walk.depth || walk.libc_depth == walk.depth)
        return tracee_is_blocked(tracee) && walk.depth > 1 ? NULL : "it is starting or ending";
    if (points->allocator_is_mixed_in && !waits_outside_allocator(points, tracee, &walk))
        return "it never waits, and may be inside the allocator that is linked into it";
    /* A lone unnamed frame is a variant of memcpy or the like. A deeper one is a tail call from who knows what. */
    if (points->will_allocate && !tracee_is_blocked(tracee) && walk.libc_depth > 1 &&
        program_find(points->program, walk.libc_entry) == points->program->libc &&
        !name_in_libc(points, walk.libc_entry))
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
    const char *obstacle = check_locks(points, tracee, own_id);
    return obstacle ? obstacle : check_stack(points, tracee);
}
