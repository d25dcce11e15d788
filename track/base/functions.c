#include "track/base/functions.h"

#define ROW_IN(group, name, shape, call, size, count, block)                \
    {                                                                       \
        name, SHAPE_##shape, CALL_##call, size, count, block, GROUP_##group \
    }
#define ROW(name, shape, call, size, count, block) ROW_IN(STANDARD, name, shape, call, size, count, block)
#define MALLOC(name, call) ROW(name, MALLOC, call, 1, 0, 0)
#define ALLOCATE(name, call, size, count) ROW(name, ALLOCATE, call, size, count, 0)
#define REALLOCATE(name, call, block, size, count) ROW(name, REALLOCATE, call, size, count, block)
#define FREE(name, call) ROW(name, FREE, call, 0, 0, 1)
#define OTHER(name, shape) ROW(name, shape, MALLOC, 0, 0, 0)

/* The standard functions, which allocators also export under a prefix. */
#define C_FAMILY(prefix)                                                                                     \
    MALLOC(prefix "malloc", MALLOC), FREE(prefix "free", FREE), FREE(prefix "cfree", FREE),                  \
        ALLOCATE(prefix "calloc", CALLOC, 2, 1), REALLOCATE(prefix "realloc", REALLOC, 1, 2, 0),             \
        REALLOCATE(prefix "reallocarray", REALLOCARRAY, 1, 3, 2),                                            \
        ROW(prefix "reallocf", REALLOCATE_OR_FREE, REALLOC, 2, 0, 1),                                        \
        ROW(prefix "posix_memalign", ALLOCATE_INTO, POSIX_MEMALIGN, 3, 0, 0),                                \
        ALLOCATE(prefix "aligned_alloc", ALIGNED_ALLOC, 2, 0), ALLOCATE(prefix "memalign", MEMALIGN, 2, 0),  \
        MALLOC(prefix "valloc", VALLOC), MALLOC(prefix "pvalloc", PVALLOC), FREE(prefix "free_sized", FREE), \
        FREE(prefix "free_aligned_sized", FREE)

#define JEMALLOC_FAMILY(prefix)                                                           \
    MALLOC(prefix "mallocx", MALLOCX), REALLOCATE(prefix "rallocx", RALLOCX, 1, 2, 0),    \
        ROW(prefix "xallocx", RESIZE, RALLOCX, 2, 0, 1), FREE(prefix "dallocx", DALLOCX), \
        FREE(prefix "sdallocx", DALLOCX)

#define NEW_FAMILY(name, call, aligned, nothrow) NEW_FAMILY_WITH(name, call, aligned, nothrow, "")
#define NEW_FAMILY_WITH(name, call, aligned, nothrow, last)                                    \
    MALLOC(name last, call), MALLOC(name aligned last, call), MALLOC(name nothrow last, call), \
        MALLOC(name aligned nothrow last, call)

#define DELETE_FAMILY(name, call, aligned, nothrow, sized)                                                  \
    FREE(name, call), FREE(name aligned, call), FREE(name nothrow, call), FREE(name aligned nothrow, call), \
        FREE(name sized, call), FREE(name sized aligned, call)

/* mimalloc has each of these plain and aligned, and again with a heap as the first argument. */
#define MIMALLOC_VARIANTS(name, shape, longest_shape, call, block, size, count) \
    ROW("mi_" name "_aligned", shape, call, size, count, block),                \
        ROW("mi_" name "_aligned_at", shape, call, size, count, block),         \
        MIMALLOC_HEAP(name, shape, call, block, size, count),                   \
        MIMALLOC_HEAP(name "_aligned", shape, call, block, size, count),        \
        MIMALLOC_HEAP(name "_aligned_at", longest_shape, call, block, size, count)
#define MIMALLOC_HEAP(name, ...) MIMALLOC_AFTER_HEAP("mi_heap_" name, __VA_ARGS__)
#define MIMALLOC_THEAP(name, ...) MIMALLOC_AFTER_HEAP("mi_theap_" name, __VA_ARGS__)
#define MIMALLOC_AFTER_HEAP(name, shape, call, block, size, count) \
    ROW(name, shape, call, (size) + 1, (count) ? (count) + 1 : 0, (block) ? (block) + 1 : 0)

#define NEW_WITH_SIZE(name) ROW_IN(RETURNS_PAIR, name, MALLOC, NEW, 1, 0, 0)

/* Each of redis's wrappers has a variant that also gives the usable size. */
#define REDIS_FAMILY(name, shape, call, size, block) \
    ROW_IN(INLINED, name, shape, call, size, 0, block), ROW_IN(INLINED, name "_usable", shape, call, size, 0, block)

const struct hooked_function hooked_functions[] = {
    C_FAMILY(""),
    C_FAMILY("__libc_"),
    NEW_FAMILY("_Znwm", NEW, "St11align_val_t", "RKSt9nothrow_t"),
    NEW_FAMILY("_Znam", NEW_ARRAY, "St11align_val_t", "RKSt9nothrow_t"),
    DELETE_FAMILY("_ZdlPv", DELETE, "St11align_val_t", "RKSt9nothrow_t", "m"),
    DELETE_FAMILY("_ZdaPv", DELETE_ARRAY, "St11align_val_t", "RKSt9nothrow_t", "m"),

    ROW("__posix_memalign", ALLOCATE_INTO, POSIX_MEMALIGN, 3, 0, 0),

    JEMALLOC_FAMILY(""),
    JEMALLOC_FAMILY("je_"),
    C_FAMILY("je_"),
    /* Its sized operator delete calls this. Releases differ in the prefix of such internal names. */
    FREE("je_sdallocx_noflags", DELETE),
    FREE("je_je_sdallocx_noflags", DELETE),
    /* Redis adds these to its copy. */
    MALLOC("je_malloc_with_usize", MALLOC),
    ALLOCATE("je_calloc_with_usize", CALLOC, 2, 1),
    REALLOCATE("je_realloc_with_usize", REALLOC, 1, 2, 0),
    FREE("je_free_with_usize", FREE),

    /* What inlined copies of jemalloc's functions call, and the wrappers that redis has them inlined into. */
    ROW_IN(INLINED, "je_calloc_internal", ALLOCATE, CALLOC, 2, 1, 0),
    ROW_IN(INLINED, "do_rallocx", REALLOCATE, REALLOC, 2, 0, 1),
    REDIS_FAMILY("zmalloc", MALLOC, MALLOC, 1, 0),
    REDIS_FAMILY("ztrymalloc", MALLOC, MALLOC, 1, 0),
    REDIS_FAMILY("zfree", FREE, FREE, 0, 1),
    ROW_IN(INLINED, "zfree.part", FREE, FREE, 0, 0, 1),

    C_FAMILY("tc_"),
    MALLOC("tc_malloc_skip_new_handler", MALLOC),
    NEW_FAMILY("tc_new", NEW, "_aligned", "_nothrow"),
    NEW_FAMILY("tc_newarray", NEW_ARRAY, "_aligned", "_nothrow"),
    DELETE_FAMILY("tc_delete", DELETE, "_aligned", "_nothrow", "_sized"),
    DELETE_FAMILY("tc_deletearray", DELETE_ARRAY, "_aligned", "_nothrow", "_sized"),

    /* Google's tcmalloc has the standard names, and these. */
    NEW_FAMILY_WITH("_Znwm", NEW, "St11align_val_t", "RKSt9nothrow_t", "12__hot_cold_t"),
    NEW_FAMILY_WITH("_Znam", NEW_ARRAY, "St11align_val_t", "RKSt9nothrow_t", "12__hot_cold_t"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new_nothrow"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new_hot_cold"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new_hot_cold_nothrow"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new_aligned"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new_aligned_nothrow"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new_aligned_hot_cold"),
    NEW_WITH_SIZE("tcmalloc_size_returning_operator_new_aligned_hot_cold_nothrow"),
    NEW_WITH_SIZE("__size_returning_new"),
    NEW_WITH_SIZE("__size_returning_new_hot_cold"),
    NEW_WITH_SIZE("__size_returning_new_aligned"),
    NEW_WITH_SIZE("__size_returning_new_aligned_hot_cold"),

    MALLOC("scalable_malloc", MALLOC),
    MALLOC("scalable_aligned_malloc", MEMALIGN),
    ALLOCATE("scalable_calloc", CALLOC, 2, 1),
    ROW("scalable_posix_memalign", ALLOCATE_INTO, POSIX_MEMALIGN, 3, 0, 0),
    REALLOCATE("scalable_realloc", REALLOC, 1, 2, 0),
    REALLOCATE("scalable_aligned_realloc", REALLOC, 1, 2, 0),
    FREE("scalable_free", FREE),
    FREE("scalable_aligned_free", FREE),

    C_FAMILY("mi_"),
    NEW_FAMILY("mi_new", NEW, "_aligned", "_nothrow"),
    MIMALLOC_VARIANTS("malloc", ALLOCATE, ALLOCATE, MALLOC, 0, 1, 0),
    MIMALLOC_VARIANTS("zalloc", ALLOCATE, ALLOCATE, CALLOC, 0, 1, 0),
    MIMALLOC_VARIANTS("calloc", ALLOCATE, ALLOCATE, CALLOC, 0, 2, 1),
    MIMALLOC_VARIANTS("realloc", REALLOCATE, REALLOCATE, REALLOC, 1, 2, 0),
    MIMALLOC_VARIANTS("rezalloc", REALLOCATE, REALLOCATE, REALLOC, 1, 2, 0),
    MIMALLOC_VARIANTS("recalloc", REALLOCATE, REALLOCATE_SIX, REALLOCARRAY, 1, 3, 2),
    MIMALLOC_HEAP("malloc_small", ALLOCATE, MALLOC, 0, 1, 0),
    MIMALLOC_HEAP("zalloc_small", ALLOCATE, CALLOC, 0, 1, 0),
    MIMALLOC_THEAP("malloc", ALLOCATE, MALLOC, 0, 1, 0),
    MIMALLOC_THEAP("malloc_small", ALLOCATE, MALLOC, 0, 1, 0),
    MIMALLOC_THEAP("malloc_aligned", ALLOCATE, MALLOC, 0, 1, 0),
    MIMALLOC_THEAP("zalloc", ALLOCATE, CALLOC, 0, 1, 0),
    MIMALLOC_THEAP("zalloc_small", ALLOCATE, CALLOC, 0, 1, 0),
    MIMALLOC_THEAP("zalloc_aligned", ALLOCATE, CALLOC, 0, 1, 0),
    MIMALLOC_THEAP("calloc", ALLOCATE, CALLOC, 0, 2, 1),
    MIMALLOC_THEAP("realloc", REALLOCATE, REALLOC, 1, 2, 0),
    MIMALLOC_THEAP("rezalloc", REALLOCATE, REALLOC, 1, 2, 0),
    MIMALLOC_HEAP("mallocn", ALLOCATE, MALLOC, 0, 2, 1),
    MIMALLOC_HEAP("alloc_new", ALLOCATE, NEW, 0, 1, 0),
    MIMALLOC_HEAP("alloc_new_n", ALLOCATE, NEW, 0, 2, 1),
    MIMALLOC_HEAP("reallocn", REALLOCATE, REALLOCARRAY, 1, 3, 2),
    MIMALLOC_HEAP("reallocf", REALLOCATE_OR_FREE, REALLOC, 1, 2, 0),
    MALLOC("mi_malloc_small", MALLOC),
    MALLOC("mi_umalloc", MALLOC),
    MALLOC("mi_umalloc_small", MALLOC),
    MALLOC("mi_umalloc_aligned", MALLOC),
    MALLOC("mi_uzalloc_small", CALLOC),
    MALLOC("mi_uzalloc_aligned", CALLOC),
    ALLOCATE("mi_ucalloc", CALLOC, 2, 1),
    REALLOCATE("mi_urealloc", REALLOC, 1, 2, 0),
    FREE("mi_ufree", FREE),
    FREE("mi_free_small", FREE),
    FREE("mi_free_small_nonnull", FREE),
    ROW("mi_reallocarr", REALLOCATE_INTO, REALLOCARRAY, 3, 2, 0),
    ROW("reallocarr", REALLOCATE_INTO, REALLOCARRAY, 3, 2, 0),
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
    ROW("mi_realpath", COPY_STRING, MALLOC, 0, 0, 2),
    ROW("mi_heap_realpath", COPY_STRING, MALLOC, 0, 0, 3),
    OTHER("mi_dupenv_s", COPY_STRING_INTO),
    OTHER("mi_wcsdup", COPY_WIDE_STRING),

    ROW_IN(RUST, "__rust_alloc", MALLOC, MALLOC, 1, 0, 0),
    ROW_IN(RUST, "__rust_alloc_zeroed", MALLOC, CALLOC, 1, 0, 0),
    ROW_IN(RUST, "__rust_realloc", REALLOCATE, REALLOC, 4, 0, 1),
    ROW_IN(RUST, "__rust_dealloc", FREE, FREE, 0, 0, 1),

    ROW_IN(SLICES, "g_slice_alloc", POOL_ALLOCATE, POOL, 1, 0, 0),
    ROW_IN(SLICES, "g_slice_alloc0", POOL_ALLOCATE, POOL, 1, 0, 0),
    ROW_IN(SLICES, "g_slice_copy", POOL_ALLOCATE, POOL, 1, 0, 0),
    ROW_IN(SLICES, "g_slice_free1", POOL_FREE, POOL, 0, 0, 2),
    ROW_IN(SLICES, "g_slice_free_chain_with_offset", POOL_FREE_LIST, POOL, 0, 0, 2),

    ROW_IN(NAMED, NAMED_POOL_ALLOCATE, POOL_ALLOCATE, POOL, 1, 0, 0),
    ROW_IN(NAMED, NAMED_POOL_FREE, POOL_FREE, POOL, 0, 0, 1),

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

_Static_assert(sizeof hooked_functions / sizeof *hooked_functions <= MAX_FUNCTIONS, "patch.c keeps a bit for each");
const size_t hooked_function_count = sizeof hooked_functions / sizeof *hooked_functions;

const struct hooked_function loader_free = ROW("free", LOADER_FREE, FREE, 0, 0, 1);
