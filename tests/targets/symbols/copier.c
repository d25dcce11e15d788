/*
 * copier code|constant|all anonymous|memfd: swaps those of its segments for copies, as programs do that want their code
 * in huge pages. Each line of input then leaks a block.
 */
#include "tests/targets/hooking/common.h"

#include <link.h>
#include <sys/mman.h>

extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

#ifdef HIDDEN_ALLOCATOR
/* Only the file's symbol table shows this. */
__attribute__((used)) static void *je_malloc(size_t size)
{
    return malloc(size);
}
#endif

static void swap_for_copy(uintptr_t start, uintptr_t end, int protection, bool in_memfd)
{
    const uintptr_t page = (uintptr_t)getpagesize();
    start &= -page;
    size_t size = (end - start + page - 1) & -page;
    int file = in_memfd ? memfd_create("copy", 0) : -1;
    REQUIRE(!in_memfd || ftruncate(file, (off_t)size) == 0);
    void *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | (in_memfd ? 0 : MAP_ANONYMOUS), file, 0);
    REQUIRE(copy != MAP_FAILED && mprotect(memcpy(copy, (void *)start, size), size, protection) == 0);
    REQUIRE(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED);
}

FRAME static void leak(void)
{
    KEEP(malloc(100));
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    const ElfW(Phdr) *segments = (const void *)((uintptr_t)&own_header + own_header.e_phoff);
    uintptr_t bias = own_header.e_type == ET_DYN ? (uintptr_t)&own_header : 0;
    for (const ElfW(Phdr) *segment = segments; segment < segments + own_header.e_phnum; segment++) {
        int protection =
            PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
        bool is_wanted = strcmp(argv[1], "code") == 0 ? protection & PROT_EXEC
                                                      : strcmp(argv[1], "all") == 0 || !(protection & PROT_WRITE);
        uintptr_t start = bias + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && is_wanted)
            swap_for_copy(start, start + segment->p_memsz, protection, strcmp(argv[2], "memfd") == 0);
    }
    for (say("ready"); hear(); say("done"))
        leak();
    return 0;
}
