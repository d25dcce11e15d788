/* pool MODE: pools of its own, over slabs from malloc. */
#include "tests/targets/hooking/common.h"

#include <csetjmp>
#include <initializer_list>
#include <sys/mman.h>
#include <ucontext.h>

/* The compiler may use what it knows of these functions' bodies, but leaves their calls as they are. */
#ifdef __clang__
#define POOL __attribute__((noinline))
#else
#define POOL __attribute__((noinline, noclone))
#endif

namespace shop
{

struct Pool {
    void *spare = nullptr;
    char *next = nullptr, *end = nullptr;
    POOL void *take(size_t size);
    POOL void give_back(void *block);
};

enum { PIECE = 64, SLAB = 100 * PIECE, THROW = PIECE + 1, JUMP = PIECE + 2 };
static jmp_buf way_out;

void *Pool::take(size_t size)
{
    if (size == THROW)
        throw size;
    if (size == JUMP)
        longjmp(way_out, 1);
    if (void *block = spare) {
        spare = *static_cast<void **>(block);
        return block;
    }
    if (next == end)
        end = (next = static_cast<char *>(malloc(SLAB))) + SLAB;
    return (next += PIECE) - PIECE;
}

void Pool::give_back(void *block)
{
    if (!block)
        return;
    *static_cast<void **>(block) = spare;
    spare = block;
}

} // namespace shop

static shop::Pool pool;
static char arena[1 << 20];
static size_t arena_used;

extern "C" {
POOL char *bump(size_t size)
{
    return arena + (arena_used += size) - size;
}

POOL void *of_many_arguments(long a, long b, long c, long d, long e, size_t size, long g, long h, double i)
{
    REQUIRE(a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && g == 7 && h == 8 && i == 9.5);
    return bump(size);
}

POOL void *wrap_malloc(size_t size)
{
    return malloc(size);
}

/* Its one slab is resized in place. */
POOL void *grow_and_take(size_t size)
{
    static char *slab;
    static size_t used;
    slab = static_cast<char *>(realloc(slab, (used += size) | 0xfff));
    return slab + used - size;
}

POOL void *take_and_fail_to_grow(size_t size)
{
    void *slab = KEEP(malloc(size));
    REQUIRE(!KEEP(realloc(KEEP(slab), KEEP(size_t{1} << 46))));
    return slab;
}

POOL void wrap_free(void *block, void *other)
{
    free(block);
    free(other);
}
}

FRAME static void tidy()
{
    void *blocks[200];
    for (void *&block : blocks)
        block = KEEP(pool.take(KEEP(40UL)));
    for (void *block : blocks)
        pool.give_back(block);
    pool.give_back(KEEP(static_cast<void *>(nullptr)));
}

FRAME static void forgetful()
{
    for (int i = 0; i < 20; i++)
        KEEP(pool.take(KEEP(24UL)));
}

static void leak()
{
    for (int i = 0; i < 50; i++) {
        tidy();
        forgetful();
    }
}

/* Enough values live across the call that some are in registers which a call may change, but this one does not. */
FRAME static void registers()
{
    long a = KEEP(1L), b = KEEP(2L), c = KEEP(3L), d = KEEP(4L), e = KEEP(5L), f = KEEP(6L), g = KEEP(7L), h = KEEP(8L),
         i = KEEP(9L), j = KEEP(10L);
    double x = static_cast<double>(KEEP(3L)) / 2;
    KEEP(bump(KEEP(size_t{11})));
    REQUIRE(KEEP(a) == 1 && KEEP(b) == 2 && KEEP(c) == 3 && KEEP(d) == 4 && KEEP(e) == 5 && KEEP(f) == 6 &&
            KEEP(g) == 7 && KEEP(h) == 8 && KEEP(i) == 9 && KEEP(j) == 10 && x == 1.5);
}

FRAME static void arguments()
{
    KEEP(of_many_arguments(KEEP(1), KEEP(2), KEEP(3), KEEP(4), KEEP(5), KEEP(12UL), KEEP(7), KEEP(8), 9.5));
}

/* The call is made from the very top of a stack that nothing follows. */
static void fiber()
{
    enum { SIZE = 1 << 16 };
    static ucontext_t here, there;
    char *stack = static_cast<char *>(mmap(nullptr, 2 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(mprotect(stack, SIZE, PROT_READ | PROT_WRITE) == 0 && getcontext(&there) == 0);
    there.uc_stack = {stack, 0, SIZE};
    there.uc_link = &here;
    makecontext(&there, arguments, 0);
    REQUIRE(swapcontext(&here, &there) == 0);
}

FRAME static void after_escape()
{
    char untouched[1000];
    KEEP(&untouched);
    KEEP(pool.take(KEEP(13UL)));
    KEEP(malloc(14));
}

FRAME static void escapes()
{
    try {
        pool.take(KEEP(shop::THROW));
    } catch (size_t) {
    }
    after_escape();
    for (volatile size_t size : {size_t{shop::JUMP}, size_t{13}})
        if (!setjmp(shop::way_out))
            KEEP(pool.take(size));
    after_escape();
}

FRAME static void wrapper()
{
    wrap_free(KEEP(wrap_malloc(KEEP(15UL))), KEEP(malloc(16)));
    KEEP(0);
}

/* The first slab is the program's own block, and the second the pool's. The first round's stay. */
FRAME static void destroyed()
{
    for (int round = 0; round < 5; round++) {
        char *first = KEEP(static_cast<char *>(malloc(shop::SLAB)));
        shop::Pool own = {nullptr, first, first + shop::SLAB};
        for (int i = 0; i < 150; i++)
            KEEP(own.take(KEEP(size_t{30})));
        if (round) {
            free(first);
            free(own.end - shop::SLAB);
        }
    }
}

FRAME static void resized()
{
    free(KEEP(realloc(KEEP(wrap_malloc(KEEP(15UL))), 100000)));
    free(KEEP(wrap_malloc(KEEP(0UL))));
    free(KEEP(take_and_fail_to_grow(KEEP(1000UL))));
    for (int i = 0; i < 10; i++)
        KEEP(grow_and_take(KEEP(17UL)));
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {{"leak", leak},           {"registers", registers}, {"arguments", arguments},
                                        {"fiber", fiber},         {"escapes", escapes},     {"wrapper", wrapper},
                                        {"destroyed", destroyed}, {"resized", resized},     {}};
    REQUIRE(argc == 2);
    return serve(find_mode(modes, argv[1])->run);
}
