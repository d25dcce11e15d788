/* A preloaded allocator that writes libunwind's idea of each allocation's stack to the file "oracle". */
#define UNW_LOCAL_ONLY
#include "tests/targets/hooking/common.h"

#include <fcntl.h>
#include <libunwind.h>
#include <sys/mman.h>

enum { MAX_WORDS = 12000 };

void *next_malloc(size_t size) __asm__("__libc_malloc");
void *next_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *next_realloc(void *block, size_t size) __asm__("__libc_realloc");

static int output;

__attribute__((constructor)) static void open_output(void)
{
    output = open("oracle", O_WRONLY | O_CREAT | O_APPEND, 0600);
}

/* A record is a count of words, the block, its size, and the return addresses from the allocator's caller on. */
static inline __attribute__((always_inline)) void *note(void *block, size_t size)
{
    static __thread unw_word_t *words;
    if (!output || !block)
        return block;
    if (!words)
        words = mmap(NULL, MAX_WORDS * sizeof *words, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unw_context_t context;
    unw_cursor_t cursor;
    unw_getcontext(&context);
    unw_init_local(&cursor, &context);
    size_t count = 3;
    while (count < MAX_WORDS && unw_step(&cursor) > 0)
        unw_get_reg(&cursor, UNW_REG_IP, &words[count++]);
    words[0] = count;
    words[1] = (uintptr_t)block;
    words[2] = size;
    REQUIRE(write(output, words, count * sizeof *words) > 0);
    return block;
}

void *malloc(size_t size)
{
    return note(next_malloc(size), size);
}

void *calloc(size_t count, size_t size)
{
    return note(next_calloc(count, size), count * size);
}

void *realloc(void *block, size_t size)
{
    return note(next_realloc(block, size), size);
}
