#include "track/base/allocators.h"

#include <stddef.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

const struct allocator_kind allocator_kinds[] = {
    [ALLOCATOR_JEMALLOC] = {.name = "jemalloc",
                            .symbols = NAMES("je_malloc", "je_mallocx", "_rjem_malloc", "_rjem_mallocx"),
                            .message = "<jemalloc>: Error in",
                            .library = "libjemalloc",
                            .has_own_malloc = true,
                            .set_up_bytes = 200 << 10,
                            .slow_paths = NAMES("malloc_default", "free_default", "sdallocx_default"),
                            .own_names =
                                NAMES("allocx", "fallback_impl", "newImpl", "NewImpl", "DeleteImpl", "handleOOM"),
                            .is_hooked = true},
    [ALLOCATOR_MIMALLOC] = {.name = "mimalloc",
                            .symbols = NAMES("mi_malloc", "mi_malloc_aligned", "mi_new"),
                            .message = "mimalloc: error: ",
                            .library = "libmimalloc",
                            .slow_paths = NAMES("_mi_malloc_generic", "_malloc_zero_aligned_at_generic",
                                                "mi_free_generic", "mi_free_generic_mt", "mi_free_ex"),
                            .own_names = NAMES("mi_"),
                            .is_hooked = true},
    [ALLOCATOR_TCMALLOC] = {.name = "tcmalloc",
                            .symbols = NAMES("tc_malloc", "TCMallocInternalMalloc"),
                            .message = "TCMALLOC_RELEASE_RATE",
                            .library = "libtcmalloc",
                            .has_own_malloc = true,
                            .set_up_bytes = 3700 << 10,
                            .is_hooked = true},
    [ALLOCATOR_TBB] = {.name = "TBB's allocator",
                       .symbols = NAMES("scalable_malloc", "scalable_aligned_malloc"),
                       .library = "libtbbmalloc",
                       .is_hooked = true},
    [ALLOCATOR_RPMALLOC] = {.name = "rpmalloc", .symbols = NAMES("rpmalloc")},
    [ALLOCATOR_SNMALLOC] = {.name = "snmalloc", .symbols = NAMES("sn_malloc", "sn_rust_alloc")},
    [ALLOCATOR_MALLOC] = {.name = "malloc",
                          .symbols = NAMES("malloc"),
                          .is_hooked = true,
                          .locking_functions =
                              NAMES("malloc", "free", "calloc", "realloc", "memalign", "aligned_alloc",
                                    "posix_memalign", "valloc", "pvalloc", "malloc_trim", "mallinfo", "mallinfo2",
                                    "mallopt", "malloc_stats", "malloc_info", "__libc_malloc", "__libc_free",
                                    "__libc_calloc", "__libc_realloc", "__default_morecore")},
};
