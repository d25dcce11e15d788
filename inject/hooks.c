#include "inject/hooks.h"

#include "inject/blocks.h"
#include "inject/jumping_hooks.h"
#include "inject/modules.h"
#include "inject/sandbox.h"
#include "inject/session.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define PARAMETERS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, const struct binding *binding
#define CALL_REAL() binding->real(a, b, c, d, e)

/* Argument 0 is the count of a function that has none. */
#define ARGUMENT(which) ((const uintptr_t[]){1, a, b, c, d, e}[binding->function->which])

/* Defines a hook twice, so that neither mode pays for the other. Its body is the function that follows. */
#define BLOCK_HOOK(name)                                                              \
    ALWAYS_INLINE uintptr_t name(PARAMETERS, struct registers caller, bool sampling); \
    static uintptr_t record_##name(PARAMETERS)                                        \
    {                                                                                 \
        return name(a, b, c, d, e, binding, CALLER_REGISTERS(), false);               \
    }                                                                                 \
    static uintptr_t sample_##name(PARAMETERS)                                        \
    {                                                                                 \
        return name(a, b, c, d, e, binding, CALLER_REGISTERS(), true);                \
    }                                                                                 \
    ALWAYS_INLINE uintptr_t name(PARAMETERS, struct registers caller, bool sampling)

ALWAYS_INLINE uintptr_t allocated(uintptr_t block, size_t size, const struct binding *binding, struct registers caller,
                                  bool sampling)
{
    if (LIKELY(block))
        block_allocated(block, size, binding->call, caller, sampling);
    return block;
}

/* Keeps our frame on the stack. A hook that the real function jumps to then sees us as its caller, and is silent. */
ALWAYS_INLINE uintptr_t without_tail_call(uintptr_t result)
{
    __asm__ volatile("" : "+r"(result));
    return result;
}

/* The hooks of malloc and free are written out, so that they save no more registers than they must. */
static uintptr_t record_simple_allocation(PARAMETERS)
{
    uintptr_t block = CALL_REAL();
    return allocated(block, a, binding, CALLER_REGISTERS(), false);
}

static uintptr_t sample_simple_allocation(PARAMETERS)
{
    uintptr_t block = CALL_REAL();
    if (LIKELY(block_is_skipped(a)) || !block)
        return block;
    return block_sample(block, a, binding->call, CALLER_REGISTERS());
}

BLOCK_HOOK(allocation)
{
    size_t size = ARGUMENT(size) * ARGUMENT(count);
    return allocated(CALL_REAL(), size, binding, caller, sampling);
}

BLOCK_HOOK(allocation_into)
{
    size_t size = ARGUMENT(size);
    uintptr_t result = CALL_REAL();
    if ((int)result == 0)
        allocated(*(const uintptr_t *)a, size, binding, caller, sampling);
    return result;
}

BLOCK_HOOK(string_copy)
{
    uintptr_t copy = CALL_REAL();
    return allocated(copy, copy ? strlen((const char *)copy) + 1 : 0, binding, caller, sampling);
}

ALWAYS_INLINE uintptr_t reallocate(PARAMETERS, uintptr_t sixth, struct registers caller, bool sampling)
{
    enum hook_shape shape = binding->function->shape;
    uintptr_t old = ARGUMENT(block);
    size_t size;
    bool overflows = __builtin_mul_overflow(ARGUMENT(size), ARGUMENT(count), &size);
    bool is_followed = block_give_up(old, caller.ip, sampling);
    bool is_announced = is_followed && event_begin_release(old, 0, binding->call);
    uintptr_t (*real)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t) = (void *)binding->real;
    uintptr_t result = real(a, b, c, d, e, sixth);

    uintptr_t block = shape != SHAPE_RESIZE ? result : result >= size ? old : 0;
    bool released = block || shape == SHAPE_REALLOCATE_OR_FREE || (size == 0 && !overflows);
    if (is_announced)
        event_end_release(old, binding->call, released);
    if (sampling && is_followed && !released)
        samples_add(old);
    allocated(block, size, binding, caller, sampling);
    return result;
}

BLOCK_HOOK(reallocation)
{
    return reallocate(a, b, c, d, e, binding, 0, caller, sampling);
}

/* Through a plain stub, the sixth argument arrives in the binding's place. */
BLOCK_HOOK(reallocation_of_six)
{
    const struct binding *own = &bindings[plain_stub_index(SHAPE_REALLOCATE_SIX)];
    return reallocate(a, b, c, d, e, own, (uintptr_t)binding, caller, sampling);
}

/* No variant of free has more than three arguments. */
ALWAYS_INLINE uintptr_t release(uintptr_t a, uintptr_t b, uintptr_t c, const struct binding *binding,
                                uintptr_t caller_ip, bool sampling)
{
    if (!block_give_up(a, caller_ip, sampling))
        return binding->real(a, b, c, 0, 0);
    event_free(a, binding->call);
    return without_tail_call(binding->real(a, b, c, 0, 0));
}

static uintptr_t record_release(PARAMETERS)
{
    (void)d, (void)e;
    return release(a, b, c, binding, (uintptr_t)__builtin_return_address(0), false);
}

__attribute__((noinline)) static uintptr_t release_likely_sample(uintptr_t a, uintptr_t b, uintptr_t c,
                                                                 const struct binding *binding, uintptr_t caller_ip)
{
    return release(a, b, c, binding, caller_ip, true);
}

static uintptr_t sample_release(PARAMETERS)
{
    if (LIKELY(!samples_may_hold(a)))
        return CALL_REAL();
    return release_likely_sample(a, b, c, binding, (uintptr_t)__builtin_return_address(0));
}

/* The real function here is free's stub. It is reached by a tail call, so that its hook sees the loader as caller. */
static uintptr_t hook_loader_free(PARAMETERS)
{
    if (a) {
        session_notice_fork();
        modules_notice_loader_free((const void *)a);
    }
    return CALL_REAL();
}

/* The mapping calls may be hooked without --mmap, by an earlier recording whose recorder was killed. */
static bool records_mappings_of(struct registers caller)
{
    return session.settings.mappings && !is_allocator_code(caller.ip);
}

ALWAYS_INLINE void *map(void *address, size_t length, int protection, int flags, int fd, off_t offset,
                        enum hook_shape shape, struct registers caller)
{
    __typeof__(mmap) *real = (void *)bindings[plain_stub_index(shape)].real;
    void *result = real(address, length, protection, flags, fd, offset);
    if (result && result != MAP_FAILED && records_mappings_of(caller))
        event_map((uintptr_t)result, whole_pages(length), (uint32_t)protection, (uint32_t)flags, CALL_MMAP, caller);
    return result;
}

static void *hook_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return map(address, length, protection, flags, fd, offset, SHAPE_MMAP, CALLER_REGISTERS());
}

static void *hook_mmap64(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return map(address, length, protection, flags, fd, offset, SHAPE_MMAP64, CALLER_REGISTERS());
}

static bool begin_unmapping(uintptr_t address, size_t length, enum call call, struct registers caller)
{
    return whole_pages(length) && records_mappings_of(caller) &&
           event_begin_release(address, whole_pages(length), call);
}

static uintptr_t hook_munmap(PARAMETERS)
{
    bool is_announced = begin_unmapping(a, b, CALL_MUNMAP, CALLER_REGISTERS());
    uintptr_t result = CALL_REAL();
    if (is_announced)
        event_end_release(a, CALL_MUNMAP, (int)result == 0);
    return result;
}

static uintptr_t hook_mremap(PARAMETERS)
{
    struct registers caller = CALLER_REGISTERS();
    bool is_announced = !(d & MREMAP_DONTUNMAP) && begin_unmapping(a, b, CALL_MREMAP, caller);
    uintptr_t result = CALL_REAL();
    if (is_announced)
        event_end_release(a, CALL_MREMAP, result != (uintptr_t)MAP_FAILED);
    if (result && result != (uintptr_t)MAP_FAILED && records_mappings_of(caller))
        event_map(result, whole_pages(c), 0, 0, CALL_MREMAP, caller);
    return result;
}

static uintptr_t hook_name_thread(PARAMETERS)
{
    uintptr_t result = CALL_REAL();
    if (!process_page.generation)
        return result;
    /* Every thread reads its name again. */
    uint64_t signals = process_lock();
    process_renew_generation();
    process_unlock(signals);
    return result;
}

static uintptr_t hook_prctl(PARAMETERS)
{
    if ((int)a == PR_SET_NAME)
        return hook_name_thread(a, b, c, d, e, binding);
    return (uintptr_t)sandbox_make_prctl(binding->real, a, b, c, d, e);
}

static uintptr_t hook_exit(PARAMETERS)
{
    session_notice_exit();
    if (session.finish_trace)
        session.finish_trace(END_EXITED, false);
    return CALL_REAL();
}

#define HOOKS(mode)                                                                                       \
    {                                                                                                     \
        [SHAPE_MALLOC] = mode##_simple_allocation, [SHAPE_ALLOCATE] = mode##_allocation,                  \
        [SHAPE_ALLOCATE_INTO] = mode##_allocation_into, [SHAPE_COPY_STRING] = mode##_string_copy,         \
        [SHAPE_REALLOCATE] = mode##_reallocation, [SHAPE_REALLOCATE_OR_FREE] = mode##_reallocation,       \
        [SHAPE_RESIZE] = mode##_reallocation, [SHAPE_REALLOCATE_SIX] = mode##_reallocation_of_six,        \
        [SHAPE_FREE] = mode##_release, [SHAPE_LOADER_FREE] = hook_loader_free, [SHAPE_MMAP] = hook_mmap,  \
        [SHAPE_MMAP64] = hook_mmap64, [SHAPE_MREMAP] = hook_mremap, [SHAPE_MUNMAP] = hook_munmap,         \
        [SHAPE_LOOKUP] = hook_lookup, [SHAPE_NAME_THREAD] = hook_name_thread, [SHAPE_PRCTL] = hook_prctl, \
        [SHAPE_SYSCALL] = hook_syscall, [SHAPE_VFORK] = hook_vfork, [SHAPE_CLONE] = hook_clone,           \
        [SHAPE_EXIT] = hook_exit,                                                                         \
    }

void *const recording_hooks[] = HOOKS(record);
void *const sampling_hooks[] = HOOKS(sample);
void *const sandbox_hooks[SHAPE_COUNT] = {[SHAPE_PRCTL] = hook_prctl, [SHAPE_SYSCALL] = hook_syscall};
