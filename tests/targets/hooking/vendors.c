/* vendors MODE: calls the functions that only one allocator has. That allocator is preloaded. */
#include "tests/targets/hooking/common.h"

#define WEAK __attribute__((weak))
WEAK void *mallocx(size_t size, int flags);
WEAK void *rallocx(void *block, size_t size, int flags);
WEAK size_t xallocx(void *block, size_t size, size_t extra, int flags);
WEAK void sdallocx(void *block, size_t size, int flags);
WEAK void *tc_malloc(size_t size);
WEAK void *tc_realloc(void *block, size_t size);
WEAK void *tc_newarray(size_t size);
WEAK void tc_free(void *block);
WEAK void tc_deletearray(void *block);
WEAK void *mi_heap_get_default(void);
WEAK void *mi_zalloc_aligned(size_t size, size_t alignment);
WEAK void *mi_recalloc_aligned_at(void *block, size_t count, size_t size, size_t alignment, size_t offset);
WEAK void *mi_heap_recalloc_aligned_at(void *heap, void *block, size_t count, size_t size, size_t alignment,
                                       size_t offset);
WEAK void mi_free(void *block);
WEAK int mi_reallocarr(void *place, size_t count, size_t size);
WEAK void *mi_wcsdup(const void *text);
WEAK char *mi_realpath(const char *path, char *buffer);
WEAK int mi_dupenv_s(char **place, size_t *size, const char *name);

static void jemalloc(void)
{
    void *block = rallocx(mallocx(100, 0), 2000, 0);
    REQUIRE(xallocx(block, 2010, 0, 0) >= 2010);
    sdallocx(block, 2010, 0);
}

static void tcmalloc(void)
{
    tc_free(tc_realloc(tc_malloc(100), 2000));
    tc_deletearray(tc_newarray(2010));
}

static void mimalloc(void)
{
    char *block = mi_recalloc_aligned_at(mi_zalloc_aligned(100, 32), 2, 1000, 256, 8);
    REQUIRE((uintptr_t)(block + 8) % 256 == 0);
    block = mi_heap_recalloc_aligned_at(mi_heap_get_default(), block, 2, 1005, 512, 24);
    REQUIRE((uintptr_t)(block + 24) % 512 == 0);
    mi_free(block);
}

static void mimalloc_shapes(void)
{
    char *block = NULL, buffer[4096];
    REQUIRE(mi_reallocarr(&block, 3, 10) == 0 && mi_reallocarr(&block, 4, 1000) == 0);
    REQUIRE(mi_reallocarr(&block, SIZE_MAX, 2) != 0);
    mi_free(block);
    /* This release takes a wide character to have two bytes. */
    mi_free(mi_wcsdup(u"abc"));
    REQUIRE(mi_realpath("/", buffer) == buffer);
    mi_free(mi_realpath("/", NULL));
    REQUIRE(mi_dupenv_s(&block, NULL, "WORD") == 0);
    mi_free(block);
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {{"jemalloc", jemalloc},
                                        {"tcmalloc", tcmalloc},
                                        {"mimalloc", mimalloc},
                                        {"mimalloc_shapes", mimalloc_shapes},
                                        {0}};
    REQUIRE(argc == 2 && setenv("WORD", "abc", 1) == 0);
    return serve(find_mode(modes, argv[1])->run);
}
