/* The allocator functions that a raw trace tells apart. Their numbers are part of the trace format. */
#pragma once

#define CALLS(X)                             \
    X(CALL_MALLOC, "malloc")                 \
    X(CALL_FREE, "free")                     \
    X(CALL_CALLOC, "calloc")                 \
    X(CALL_REALLOC, "realloc")               \
    X(CALL_REALLOCARRAY, "reallocarray")     \
    X(CALL_POSIX_MEMALIGN, "posix_memalign") \
    X(CALL_ALIGNED_ALLOC, "aligned_alloc")   \
    X(CALL_MEMALIGN, "memalign")             \
    X(CALL_VALLOC, "valloc")                 \
    X(CALL_PVALLOC, "pvalloc")               \
    X(CALL_NEW, "new")                       \
    X(CALL_NEW_ARRAY, "new[]")               \
    X(CALL_DELETE, "delete")                 \
    X(CALL_DELETE_ARRAY, "delete[]")         \
    X(CALL_MALLOCX, "mallocx")               \
    X(CALL_RALLOCX, "rallocx")               \
    X(CALL_DALLOCX, "dallocx")               \
    X(CALL_POOL, "pool")                     \
    X(CALL_MMAP, "mmap")                     \
    X(CALL_MREMAP, "mremap")                 \
    X(CALL_MUNMAP, "munmap")

#define CALL_ENUMERATOR(id, name) id,
enum call { CALLS(CALL_ENUMERATOR) CALL_COUNT };

/* Keeps a pool's block apart from the real block that it may begin. */
#define POOL_ADDRESS_BIT (1ULL << 62)
