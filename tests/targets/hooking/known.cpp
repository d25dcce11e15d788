/* The same allocations as in known.c, made as C++ makes them. */
#include "tests/targets/hooking/team.h"

#include <array>
#include <memory>

namespace shop
{

template <size_t size> struct Item {
    std::array<char, size> bytes;
};

FRAME void churn()
{
    for (int i = 0; i < 5000; i++)
        delete KEEP(new Item<24>); /* churn */
}

inline __attribute__((always_inline)) void *make_node()
{
    return KEEP(new (std::nothrow) Item<48>); /* make_node */
}

FRAME void leak()
{
    for (int i = 0; i < 300; i++)
        make_node(); /* leak */
}

FRAME void grow()
{
    for (size_t size = 100; size <= 1000; size += 100)
        delete[] KEEP(new char[KEEP(size)]); /* grow */
}

FRAME void hold()
{
    std::array<std::unique_ptr<Item<4000>>, 50> items;
    for (size_t i = 0; i < KEEP(items.size()); i++)
        items[items.size() - 1 - i].reset(KEEP(new Item<4000>)); /* hold */
    team_meet();
}

FRAME void work(size_t member)
{
    churn();
    grow();
    leak(); /* work */
    hold();
    (void)KEEP(member);
}

} // namespace shop

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    return team_serve(static_cast<unsigned>(atoi(argv[1])), shop::work);
}
