// Leaks pieces of a pool, which the tidy caller refills. The argument names the pool.
#include <cstdlib>
#include <cstring>
#include <ext/mt_allocator.h>
#include <ext/pool_allocator.h>
#include <memory_resource>
#include <obstack.h>
#include <string>

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free

enum { PIECE = 64, SLAB = 8192 };

static void *free_pieces;

extern "C" __attribute__((noinline)) void node_pool_put(void *piece)
{
    *static_cast<void **>(piece) = free_pieces;
    free_pieces = piece;
}

extern "C" __attribute__((noinline)) void node_pool_grow()
{
    char *slab = static_cast<char *>(malloc(SLAB));
    for (size_t at = 0; at < SLAB; at += PIECE)
        node_pool_put(slab + at);
}

extern "C" __attribute__((noinline)) void *node_pool_get()
{
    if (!free_pieces)
        node_pool_grow();
    void *piece = free_pieces;
    free_pieces = *static_cast<void **>(piece);
    return piece;
}

template <typename Take, typename Give> static void churn(Take take, Give give)
{
    static void *volatile pieces[20];
    for (int round = 0; round < 10000; round++) {
        for (auto &piece : pieces)
            piece = take();
        for (auto &piece : pieces)
            give(piece);
        pieces[0] = take();
    }
}

template <typename Allocator> static void churn_with(Allocator allocator)
{
    churn([&] { return allocator.allocate(PIECE); },
          [&](void *piece) { allocator.deallocate(static_cast<char *>(piece), PIECE); });
}

template <typename Resource> static void churn_in()
{
    churn_with(std::pmr::polymorphic_allocator<char>(new Resource));
}

int main(int, char **argv)
{
    static obstack pile;
    std::string pool = argv[1];
    obstack_init(&pile);
    if (pool == "own")
        churn(node_pool_get, node_pool_put);
    else if (pool == "pool_alloc")
        churn_with(__gnu_cxx::__pool_alloc<char>());
    else if (pool == "mt_alloc")
        churn_with(__gnu_cxx::__mt_alloc<char>());
    else if (pool == "unsynchronized")
        churn_in<std::pmr::unsynchronized_pool_resource>();
    else if (pool == "synchronized")
        churn_in<std::pmr::synchronized_pool_resource>();
    else if (pool == "monotonic")
        churn_in<std::pmr::monotonic_buffer_resource>();
    else
        churn([] { return obstack_alloc(&pile, PIECE); }, [](void *) {});
}
