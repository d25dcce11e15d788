#include "attach/ptrace/fork_gate.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"
#include "attach/ptrace/spare_code.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

/* Long enough for the fork of a large process, which would hold up dlopen anyway. */
#define FORK_PATIENCE (50 * MILLISECOND)

/* Processor time in which a thread gets through an allocator's fork handlers many times over. */
#define HANDLER_TIME (500 * MICROSECOND)

static bool has_other_threads(const struct process *process)
{
    pid_array threads = {0};
    process_list_threads(process, &threads);
    free(threads.items);
    return threads.count != 1;
}

static bool registers_fork_handlers(const struct program_module *module)
{
    struct object_symbols symbols;
    object_symbols_init(&symbols, &module->object);
    bool found = false;
    for (size_t i = 0; i < symbols.count && !found; i++)
        found = strstr(symbols.names + symbols.items[i].st_name, "_atfork");
    object_symbols_deinit(&symbols);
    return found;
}

static bool allocator_has_fork_handlers(const struct program *program)
{
    for (size_t i = 0; i < program->modules.count; i++) {
        const struct program_module *module = &program->modules.items[i];
        if ((module->role == ROLE_ALLOCATOR || module->role == ROLE_HOLDS_ALLOCATOR) && registers_fork_handlers(module))
            return true;
    }
    return false;
}

static bool take_fork_lock(struct remote *remote, const struct program *program)
{
    return remote_try_locking_call(remote, &program->libc->object, remote->libc->lock_out_forks, ARGUMENTS(0),
                                   remote->libc->let_forks_in, FORK_PATIENCE);
}

/* 0 where the kernel does not tell. */
static uint64_t read_processor_time(const struct process *process, pid_t thread)
{
    char *text = procfs_read(process->directory, "task/%d/schedstat", thread);
    uint64_t time = text ? strtoull(text, NULL, 10) : 0;
    free(text);
    return time;
}

static bool is_runnable(const struct process *process, pid_t thread)
{
    struct task_stat stat;
    return procfs_read_thread_stat(process, thread, &stat) && (stat.state == 'R' || stat.state == 'D');
}

/* Waits until each thread has slept or run for a while. On a busy machine, time alone does not ensure that. */
static void let_threads_run(const struct process *process)
{
    pid_array threads = {0};
    process_list_threads(process, &threads);
    uint64_t *goals = xcalloc(threads.count + 1, sizeof *goals);
    for (size_t i = 0; i < threads.count; i++)
        if (is_runnable(process, threads.items[i]))
            goals[i] = read_processor_time(process, threads.items[i]) + HANDLER_TIME;
    uint64_t deadline = clock_now() + FORK_PATIENCE;
    clock_sleep(HANDLER_TIME);
    for (size_t i = 0; i < threads.count; i++)
        while (goals[i] && clock_now() < deadline && is_runnable(process, threads.items[i]) &&
               read_processor_time(process, threads.items[i]) < goals[i])
            clock_sleep(HANDLER_TIME);
    free(goals);
    free(threads.items);
}

/* Fork handlers run in reverse order, so a fork waits in ours before the allocator's has taken any lock. */
static bool close_with_handler(struct remote *remote, const struct program *program)
{
    uint64_t code = spare_code_find(program), slot = code + cpu_spare_code().size, earlier_gate;
    if (!spare_code_install(remote->tracee, code) ||
        !process_read(program->process, slot, &earlier_gate, sizeof earlier_gate))
        return true;
    /* glibc has no safe way to take a handler back. Ours stays, and returns at once when there is no gate. */
    if (!earlier_gate &&
        !remote_try_locking_call(remote, &program->libc->object, remote->libc->register_atfork,
                                 ARGUMENTS(code + cpu_spare_code().fork_handler_offset), 0, FORK_PATIENCE))
        return false;

    uint32_t state = 0;
    uint64_t gate = remote_copy(remote, &state, sizeof state);
    remote_defer(remote, remote->libc->syscall, ARGUMENTS(SYS_futex, gate, FUTEX_WAKE_PRIVATE, INT_MAX));
    remote_defer_restoring(remote, gate, sizeof state);
    /* Any call puts those clean-ups in force. */
    remote_syscall(remote, SYS_getpid, ARGUMENTS(0));
    process_write(program->process, gate, &(uint32_t){CPU_GATE_CLOSED}, sizeof state);
    tracee_write_code(remote->tracee, slot, &gate, sizeof gate);

    /* A fork that was past our handler's turn gets time to leave the other handlers, and then to finish. */
    let_threads_run(program->process);
    size_t earlier_cleanups = remote->cleanup_count;
    bool is_drained = take_fork_lock(remote, program);
    remote_clean_up(remote, earlier_cleanups);
    return is_drained;
}

bool fork_gate_close(struct remote *remote, const struct program *program)
{
    if (!has_other_threads(program->process))
        return true;
    /* A fork that waited for libc's lock would hold that allocator's locks, which dlopen needs. */
    return allocator_has_fork_handlers(program) ? close_with_handler(remote, program) : take_fork_lock(remote, program);
}
