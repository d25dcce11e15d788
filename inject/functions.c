#include "inject/functions.h"

#define MALLOC(name, call)                       \
    {                                            \
        name, SHAPE_MALLOC, CALL_##call, 1, 0, 0 \
    }
#define ALLOCATE(name, call, size, count)                 \
    {                                                     \
        name, SHAPE_ALLOCATE, CALL_##call, size, count, 0 \
    }
#define REALLOCATE(name, call, block, size, count)              \
    {                                                           \
        name, SHAPE_REALLOCATE, CALL_##call, size, count, block \
    }
#define FREE(name, call)                       \
    {                                          \
        name, SHAPE_FREE, CALL_##call, 0, 0, 1 \
    }
#define OTHER(name, shape)                        \
    {                                             \
        name, SHAPE_##shape, CALL_MALLOC, 0, 0, 0 \
    }

/* The standard functions, which allocators also export under a prefix. */
#define C_FAMILY(prefix)                                                                                     \
    MALLOC(prefix "malloc", MALLOC), FREE(prefix "free", FREE), FREE(prefix "cfree", FREE),                  \
        ALLOCATE(prefix "calloc", CALLOC, 2, 1), REALLOCATE(prefix "realloc", REALLOC, 1, 2, 0),             \
        REALLOCATE(prefix "reallocarray", REALLOCARRAY, 1, 3, 2),                                            \
        {prefix "reallocf", SHAPE_REALLOCATE_OR_FREE, CALL_REALLOC, 2, 0, 1},                                \
        {prefix "posix_memalign", SHAPE_ALLOCATE_INTO, CALL_POSIX_MEMALIGN, 3, 0, 0},                        \
        ALLOCATE(prefix "aligned_alloc", ALIGNED_ALLOC, 2, 0), ALLOCATE(prefix "memalign", MEMALIGN, 2, 0),  \
        MALLOC(prefix "valloc", VALLOC), MALLOC(prefix "pvalloc", PVALLOC), FREE(prefix "free_sized", FREE), \
        FREE(prefix "free_aligned_sized", FREE)

#define JEMALLOC_FAMILY(prefix)                                                                   \
    MALLOC(prefix "mallocx", MALLOCX), REALLOCATE(prefix "rallocx", RALLOCX, 1, 2, 0),            \
        {prefix "xallocx", SHAPE_RESIZE, CALL_RALLOCX, 2, 0, 1}, FREE(prefix "dallocx", DALLOCX), \
        FREE(prefix "sdallocx", DALLOCX)

#define NEW_FAMILY(name, call, aligned, nothrow) \
    MALLOC(name, call), MALLOC(name aligned, call), MALLOC(name nothrow, call), MALLOC(name aligned nothrow, call)

#define DELETE_FAMILY(name, call, aligned, nothrow, sized)                                                  \
    FREE(name, call), FREE(name aligned, call), FREE(name nothrow, call), FREE(name aligned nothrow, call), \
        FREE(name sized, call), FREE(name sized aligned, call)

/* mimalloc has each of these plain and aligned, and again with a heap as the first argument. */
#define MIMALLOC_VARIANTS(name, shape, longest_shape, call, block, size, count)     \
    {"mi_" name "_aligned", SHAPE_##shape, CALL_##call, size, count, block},        \
        {"mi_" name "_aligned_at", SHAPE_##shape, CALL_##call, size, count, block}, \
        MIMALLOC_HEAP(name, shape, call, block, size, count),                       \
        MIMALLOC_HEAP(name "_aligned", shape, call, block, size, count),            \
        MIMALLOC_HEAP(name "_aligned_at", longest_shape, call, block, size, count)
#define MIMALLOC_HEAP(name, shape, call, block, size, count)                                                          \
    {                                                                                                                 \
        "mi_heap_" name, SHAPE_##shape, CALL_##call, (size) + 1, (count) ? (count) + 1 : 0, (block) ? (block) + 1 : 0 \
    }

const struct hooked_function functions[] = {
    C_FAMILY(""),
    C_FAMILY("__libc_"),
    NEW_FAMILY("_Znwm", NEW, "St11align_val_t", "RKSt9nothrow_t"),
    NEW_FAMILY("_Znam", NEW_ARRAY, "St11align_val_t", "RKSt9nothrow_t"),
    DELETE_FAMILY("_ZdlPv", DELETE, "St11align_val_t", "RKSt9nothrow_t", "m"),
    DELETE_FAMILY("_ZdaPv", DELETE_ARRAY, "St11align_val_t", "RKSt9nothrow_t", "m"),

    JEMALLOC_FAMILY(""),
    JEMALLOC_FAMILY("je_"),
    C_FAMILY("je_"),

    C_FAMILY("tc_"),
    MALLOC("tc_malloc_skip_new_handler", MALLOC),
    NEW_FAMILY("tc_new", NEW, "_aligned", "_nothrow"),
    NEW_FAMILY("tc_newarray", NEW_ARRAY, "_aligned", "_nothrow"),
    DELETE_FAMILY("tc_delete", DELETE, "_aligned", "_nothrow", "_sized"),
    DELETE_FAMILY("tc_deletearray", DELETE_ARRAY, "_aligned", "_nothrow", "_sized"),

    C_FAMILY("mi_"),
    NEW_FAMILY("mi_new", NEW, "_aligned", "_nothrow"),
    MIMALLOC_VARIANTS("malloc", ALLOCATE, ALLOCATE, MALLOC, 0, 1, 0),
    MIMALLOC_VARIANTS("zalloc", ALLOCATE, ALLOCATE, CALLOC, 0, 1, 0),
    MIMALLOC_VARIANTS("calloc", ALLOCATE, ALLOCATE, CALLOC, 0, 2, 1),
    MIMALLOC_VARIANTS("realloc", REALLOCATE, REALLOCATE, REALLOC, 1, 2, 0),
    MIMALLOC_VARIANTS("rezalloc", REALLOCATE, REALLOCATE, REALLOC, 1, 2, 0),
    MIMALLOC_VARIANTS("recalloc", REALLOCATE, REALLOCATE_SIX, REALLOCARRAY, 1, 3, 2),
    MIMALLOC_HEAP("malloc_small", ALLOCATE, MALLOC, 0, 1, 0),
    MIMALLOC_HEAP("mallocn", ALLOCATE, MALLOC, 0, 2, 1),
    MIMALLOC_HEAP("alloc_new", ALLOCATE, NEW, 0, 1, 0),
    MIMALLOC_HEAP("alloc_new_n", ALLOCATE, NEW, 0, 2, 1),
    MIMALLOC_HEAP("reallocn", REALLOCATE, REALLOCARRAY, 1, 3, 2),
    MIMALLOC_HEAP("reallocf", REALLOCATE_OR_FREE, REALLOC, 1, 2, 0),
    MALLOC("mi_malloc_small", MALLOC),
    MALLOC("mi_zalloc", CALLOC),
    MALLOC("mi_zalloc_small", CALLOC),
    ALLOCATE("mi_mallocn", MALLOC, 2, 1),
    ALLOCATE("mi_new_n", NEW, 2, 1),
    REALLOCATE("mi_expand", REALLOC, 1, 2, 0),
    REALLOCATE("mi_rezalloc", REALLOC, 1, 2, 0),
    REALLOCATE("mi_new_realloc", REALLOC, 1, 2, 0),
    REALLOCATE("mi_reallocn", REALLOCARRAY, 1, 3, 2),
    REALLOCATE("mi_recalloc", REALLOCARRAY, 1, 3, 2),
    REALLOCATE("mi_new_reallocn", REALLOCARRAY, 1, 3, 2),
    REALLOCATE("mi_aligned_recalloc", REALLOCARRAY, 1, 3, 2),
    REALLOCATE("mi_aligned_offset_recalloc", REALLOCARRAY, 1, 3, 2),
    REALLOCATE("mi__expand", REALLOC, 1, 2, 0),
    ALLOCATE("_aligned_malloc", MEMALIGN, 2, 0),
    FREE("vfree", FREE),
    FREE("mi_free_size", FREE),
    FREE("mi_free_aligned", FREE),
    FREE("mi_free_size_aligned", FREE),
    OTHER("mi_strdup", COPY_STRING),
    OTHER("mi_mbsdup", COPY_STRING),
    OTHER("mi_strndup", COPY_STRING),
    OTHER("mi_heap_strdup", COPY_STRING),
    OTHER("mi_heap_strndup", COPY_STRING),

    /* Some allocators replace these. libc's call malloc, and are left alone. */
    OTHER("strdup", COPY_STRING),
    OTHER("strndup", COPY_STRING),

    OTHER("mmap", MMAP),
    OTHER("mmap64", MMAP64),
    OTHER("mremap", MREMAP),
    OTHER("munmap", MUNMAP),
    OTHER("dlsym", LOOKUP),
    OTHER("dlvsym", LOOKUP),
    OTHER("pthread_setname_np", NAME_THREAD),
    OTHER("prctl", PRCTL),
    OTHER("syscall", SYSCALL),
    OTHER("vfork", VFORK),
    OTHER("clone", CLONE),
    OTHER("_exit", EXIT),
    OTHER("_Exit", EXIT),
};

_Static_assert(sizeof functions / sizeof *functions <= MAX_FUNCTIONS, "patch.c keeps a bit for each");
const size_t function_count = sizeof functions / sizeof *functions;

const struct hooked_function loader_free = {"free", SHAPE_LOADER_FREE, CALL_FREE, 0, 0, 1};
