/* Every kind of C++ function that a debugger has to name, for comparing symbol lookup with other readers. */
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

void *volatile sink;

namespace store
{
namespace
{
[[gnu::always_inline]] inline void hidden_leaf(size_t size)
{
    sink = malloc(size); // leaf
}
} // namespace

template <typename Item> struct Shelf {
    [[gnu::always_inline]] void put(int count)
    {
        hidden_leaf(sizeof(Item) * static_cast<size_t>(count)); // middle
    }
};

[[gnu::noinline]] static int restock(int count, int unused)
{
    Shelf<long>().put(count); // outer
    return count + unused;
}
} // namespace store

int main(int argc, char **argv)
{
    std::map<std::string, std::vector<int>> index;
    auto add = [&](int i) { index[argv[i]].push_back(store::restock(i, 0)); };
    for (int i = 0; i < argc; i++)
        add(i);
    return index.empty();
}
