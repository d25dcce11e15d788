#include "track/base/allocators.h"

#include <stddef.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

const struct allocator_kind allocator_kinds[] = {
    [ALLOCATOR_JEMALLOC] = {.name = "jemalloc",
                            .symbols = NAMES("je_malloc", "je_mallocx", "_rjem_malloc", "_rjem_mallocx"),
                            .message = "<jemalloc>: Error in",
                            .is_hooked = true},
    [ALLOCATOR_MIMALLOC] = {.name = "mimalloc",
                            .symbols = NAMES("mi_malloc", "mi_malloc_aligned"),
                            .message = "mimalloc: error: ",
                            .is_hooked = true},
    [ALLOCATOR_TCMALLOC] = {.name = "tcmalloc",
                            .symbols = NAMES("tc_malloc", "TCMallocInternalMalloc"),
                            .message = "TCMALLOC_RELEASE_RATE",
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
