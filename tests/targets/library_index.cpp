// A C++ program that indexes made-up books. Each line of input is a number of them, which a worker thread adds.
#include <chrono>
#include <iostream>
#include <map>
#include <memory>
#include <string>
#include <sys/prctl.h>
#include <thread>
#include <vector>

namespace library
{
template <typename Key> class Index
{
    std::map<Key, std::vector<int>> postings;

  public:
    [[gnu::noinline]] void add(const Key &word, int book)
    {
        postings[word].push_back(book);
    }
};

static Index<std::string> words;
static std::vector<std::unique_ptr<std::string>> recent(50);

[[gnu::noinline]] static std::vector<std::string> split_title(int book)
{
    std::vector<std::string> title;
    for (int divisor : {7, 61, 100003})
        title.push_back("a rather long word, number " + std::to_string(book % divisor));
    return title;
}

[[gnu::noinline]] static void remember(int book)
{
    recent[static_cast<size_t>(book) % recent.size()] = std::make_unique<std::string>(2000, 'x');
}

[[gnu::noinline]] static void shelve(int first, int count)
{
    for (int book = first; book < first + count; book++) {
        for (const std::string &word : split_title(book))
            words.add(word, book);
        remember(book);
        if (book % 8 == 0)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}
} // namespace library

int main()
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    std::cout << "ready" << std::endl;
    for (int first = 0, count; std::cin >> count; first += count) {
        std::thread(library::shelve, first, count).join();
        std::cout << "shelved" << std::endl;
    }
}
