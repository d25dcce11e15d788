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
#define CALL_REAL() binding->real(a, b, c, d, e, (uintptr_t)binding)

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
    return block_allocated(block, size, binding->call, caller, sampling);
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

/* The distance has been found too short, so the next must be drawn before any hook that the real function calls. */
__attribute__((noinline)) static uintptr_t allocate_likely_sample(PARAMETERS, struct registers caller)
{
    bool is_sample = event_is_sample(a);
    uintptr_t block = without_tail_call(CALL_REAL());
    return is_sample ? block_record_sample(block, a, binding->call, caller) : block;
}

static uintptr_t sample_simple_allocation(PARAMETERS)
{
    if (LIKELY(block_is_skipped(a)))
        return LIKELY(binding->may_be_jumped_to) ? CALL_REAL() : without_tail_call(CALL_REAL());
    return allocate_likely_sample(a, b, c, d, e, binding, CALLER_REGISTERS());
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
    if (copy && copy != ARGUMENT(block))
        allocated(copy, strlen((const char *)copy) + 1, binding, caller, sampling);
    return copy;
}

BLOCK_HOOK(string_copy_into)
{
    uintptr_t result = CALL_REAL(), copy = (int)result == 0 ? *(const uintptr_t *)a : 0;
    allocated(copy, copy ? strlen((const char *)copy) + 1 : 0, binding, caller, sampling);
    return result;
}

/* Older releases of mimalloc take a wide character to have two bytes. Only what was copied tells. */
static size_t size_of_wide_copy(const uint32_t *source, const uint32_t *copy)
{
    enum { LAST_CHARACTER = 0x10ffff };
    for (size_t i = 0; (uintptr_t)source % sizeof *source == 0; i++) {
        bool enters_page = (uintptr_t)&source[i] % PAGE_BYTES == 0 || (uintptr_t)&copy[i] % PAGE_BYTES == 0;
        if ((enters_page && !(thread_probe_memory((uintptr_t)&source[i]) == MEMORY_IS_READABLE &&
                              thread_probe_memory((uintptr_t)&copy[i]) == MEMORY_IS_READABLE)) ||
            source[i] != copy[i] || copy[i] > LAST_CHARACTER)
            break;
        if (!copy[i])
            return (i + 1) * sizeof *copy;
    }
    const uint16_t *end = (const uint16_t *)copy;
    while (*end++) {
    }
    return (size_t)((const char *)end - (const char *)copy);
}

BLOCK_HOOK(wide_string_copy)
{
    uintptr_t copy = CALL_REAL();
    size_t size = copy ? size_of_wide_copy((const uint32_t *)a, (const uint32_t *)copy) : 0;
    return allocated(copy, size, binding, caller, sampling);
}

ALWAYS_INLINE uintptr_t reallocate(PARAMETERS, uintptr_t sixth, struct registers caller, bool sampling)
{
    enum hook_shape shape = binding->function->shape;
    uintptr_t old = shape != SHAPE_REALLOCATE_INTO ? ARGUMENT(block) : a ? *(const uintptr_t *)a : 0;
    size_t size;
    bool overflows = __builtin_mul_overflow(ARGUMENT(size), ARGUMENT(count), &size);
    bool is_followed = block_give_up(old, caller.ip, sampling);
    bool is_announced = is_followed && event_begin_release(old, 0, binding->call);
    uintptr_t result = binding->real(a, b, c, d, e, sixth), block = result;
    bool has_failed = overflows;
    if (shape == SHAPE_RESIZE) {
        block = result >= size ? old : 0;
    } else if (shape == SHAPE_REALLOCATE_INTO) {
        has_failed = (int)result != 0 || !a;
        block = has_failed ? 0 : *(const uintptr_t *)a;
    }
    bool released = block || shape == SHAPE_REALLOCATE_OR_FREE || (size == 0 && !has_failed);
    if (is_announced)
        event_end_release(old, binding->call, released);
    if (sampling && is_followed && !released)
        samples_add(old);
    allocated(block, size, binding, caller, sampling);
    return result;
}

BLOCK_HOOK(reallocation)
{
    return reallocate(a, b, c, d, e, binding, (uintptr_t)binding, caller, sampling);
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
        return binding->real(a, b, c, 0, 0, (uintptr_t)binding);
    event_free(a, binding->call);
    return without_tail_call(binding->real(a, b, c, 0, 0, (uintptr_t)binding));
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
    /* It needs no enclosure: to a hook within, the block is no sample either. */
    if (LIKELY(!samples_may_hold(a)))
        return ((real_function *)binding->code)(a, b, c, d, e, (uintptr_t)binding);
    return release_likely_sample(a, b, c, binding, (uintptr_t)__builtin_return_address(0));
}

/* Where the user has named an argument that is a pointer, the block would start in memory and run on into none. */
static bool is_false_size(uintptr_t block, size_t size)
{
    enum { LOWEST_POINTER = 4 << 20, ROOM_FOR_GUARD = 64 << 10 };
    if (size < LOWEST_POINTER || thread_probe_memory(block + size - ROOM_FOR_GUARD - 1) != MEMORY_IS_UNREADABLE ||
        thread_probe_memory(block) != MEMORY_IS_READABLE)
        return false;
    session_warn(WARNING_FALSE_SIZE);
    return true;
}

/* A function that the user has named may return anything, and leave anything in the upper half of an int. */
BLOCK_HOOK(pool_allocation)
{
    size_t size = ARGUMENT(size);
    uintptr_t block = CALL_REAL();
    size = size >> ADDRESS_BITS ? (uint32_t)size : size;
    if (block && !(block >> ADDRESS_BITS) && !is_false_size(block, size))
        allocated(block, size, binding, caller, sampling);
    return block;
}

BLOCK_HOOK(pool_release)
{
    uintptr_t block = ARGUMENT(block);
    block_return_to_pool(block >> ADDRESS_BITS ? 0 : block, caller.ip, sampling);
    return without_tail_call(CALL_REAL());
}

BLOCK_HOOK(pool_list_release)
{
    for (uintptr_t block = ARGUMENT(block); block; block = *(const uintptr_t *)(block + c))
        block_return_to_pool(block, caller.ip, sampling);
    return without_tail_call(CALL_REAL());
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

ALWAYS_INLINE uintptr_t map(PARAMETERS, uintptr_t sixth, struct registers caller)
{
    uintptr_t result = binding->real(a, b, c, d, e, sixth);
    if (result && result != (uintptr_t)MAP_FAILED && records_mappings_of(caller))
        event_map(result, whole_pages(b), (uint32_t)c, (uint32_t)d, CALL_MMAP, caller);
    return result;
}

static uintptr_t hook_mmap(PARAMETERS)
{
    return map(a, b, c, d, e, &bindings[plain_stub_index(SHAPE_MMAP)], (uintptr_t)binding, CALLER_REGISTERS());
}

static uintptr_t hook_mmap64(PARAMETERS)
{
    return map(a, b, c, d, e, &bindings[plain_stub_index(SHAPE_MMAP64)], (uintptr_t)binding, CALLER_REGISTERS());
}

static bool begin_unmapping(uintptr_t address, size_t length, enum call call, struct registers caller)
{
    return whole_pages(length) && records_mappings_of(caller) &&
           event_begin_release(address, whole_pages(length), call);
}

ALWAYS_INLINE uintptr_t unmap(PARAMETERS, struct registers caller)
{
    bool is_announced = begin_unmapping(a, b, CALL_MUNMAP, caller);
    uintptr_t result = CALL_REAL();
    if (is_announced)
        event_end_release(a, CALL_MUNMAP, (int)result == 0);
    return without_tail_call(result);
}

static uintptr_t hook_munmap(PARAMETERS)
{
    return unmap(a, b, c, d, e, binding, CALLER_REGISTERS());
}

ALWAYS_INLINE uintptr_t remap(PARAMETERS, struct registers caller)
{
    bool is_announced = !(d & MREMAP_DONTUNMAP) && begin_unmapping(a, b, CALL_MREMAP, caller);
    uintptr_t result = CALL_REAL();
    if (is_announced)
        event_end_release(a, CALL_MREMAP, result != (uintptr_t)MAP_FAILED);
    if (result && result != (uintptr_t)MAP_FAILED && records_mappings_of(caller))
        event_map(result, whole_pages(c), 0, 0, CALL_MREMAP, caller);
    return result;
}

static uintptr_t hook_mremap(PARAMETERS)
{
    return remap(a, b, c, d, e, binding, CALLER_REGISTERS());
}

uintptr_t hook_for_caller(PARAMETERS, struct registers caller)
{
    bool sampling = session.settings.sample_interval;
    switch (binding->function->shape) {
    case SHAPE_MALLOC:
    case SHAPE_ALLOCATE:
        return allocation(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_ALLOCATE_INTO:
        return allocation_into(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_COPY_STRING:
        return string_copy(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_COPY_STRING_INTO:
        return string_copy_into(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_COPY_WIDE_STRING:
        return wide_string_copy(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_FREE:
        return release(a, b, c, binding, caller.ip, sampling);
    case SHAPE_POOL_ALLOCATE:
        return pool_allocation(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_POOL_FREE:
        return pool_release(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_POOL_FREE_LIST:
        return pool_list_release(a, b, c, d, e, binding, caller, sampling);
    case SHAPE_MMAP:
    case SHAPE_MMAP64:
        return map(a, b, c, d, e, binding, (uintptr_t)binding, caller);
    case SHAPE_MUNMAP:
        return unmap(a, b, c, d, e, binding, caller);
    case SHAPE_MREMAP:
        return remap(a, b, c, d, e, binding, caller);
    default:
        return reallocation(a, b, c, d, e, binding, caller, sampling);
    }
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

#define HOOKS(mode)                                                                                             \
    {                                                                                                           \
        [SHAPE_MALLOC] = mode##_simple_allocation, [SHAPE_ALLOCATE] = mode##_allocation,                        \
        [SHAPE_ALLOCATE_INTO] = mode##_allocation_into, [SHAPE_COPY_STRING] = mode##_string_copy,               \
        [SHAPE_COPY_STRING_INTO] = mode##_string_copy_into, [SHAPE_COPY_WIDE_STRING] = mode##_wide_string_copy, \
        [SHAPE_REALLOCATE_INTO] = mode##_reallocation, [SHAPE_POOL_ALLOCATE] = mode##_pool_allocation,          \
        [SHAPE_POOL_FREE] = mode##_pool_release, [SHAPE_POOL_FREE_LIST] = mode##_pool_list_release,             \
        [SHAPE_REALLOCATE] = mode##_reallocation, [SHAPE_REALLOCATE_OR_FREE] = mode##_reallocation,             \
        [SHAPE_RESIZE] = mode##_reallocation, [SHAPE_REALLOCATE_SIX] = mode##_reallocation_of_six,              \
        [SHAPE_FREE] = mode##_release, [SHAPE_LOADER_FREE] = hook_loader_free, [SHAPE_MMAP] = hook_mmap,        \
        [SHAPE_MMAP64] = hook_mmap64, [SHAPE_MREMAP] = hook_mremap, [SHAPE_MUNMAP] = hook_munmap,               \
        [SHAPE_LOOKUP] = hook_lookup, [SHAPE_NAME_THREAD] = hook_name_thread, [SHAPE_PRCTL] = hook_prctl,       \
        [SHAPE_SYSCALL] = hook_syscall, [SHAPE_VFORK] = hook_vfork, [SHAPE_CLONE] = hook_clone,                 \
        [SHAPE_EXIT] = hook_exit,                                                                               \
    }

void *const recording_hooks[] = HOOKS(record);
void *const sampling_hooks[] = HOOKS(sample);
void *const sandbox_hooks[SHAPE_COUNT] = {[SHAPE_PRCTL] = hook_prctl, [SHAPE_SYSCALL] = hook_syscall};
