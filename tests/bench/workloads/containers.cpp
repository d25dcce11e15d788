/* An inverted index over generated words: the standard containers and strings of an ordinary C++ service. */
#include <iostream>
#include <map>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

struct Document {
    std::string title;
    std::vector<std::string> words;
};

static std::shared_ptr<Document> compose(std::mt19937 &random, int number)
{
    auto document = std::make_shared<Document>();
    std::ostringstream title;
    title << "document number " << number;
    document->title = title.str();
    for (auto count = 5 + random() % 30; count--;)
        document->words.push_back("a-rather-long-word-" + std::to_string(random() % 3000));
    return document;
}

int main()
{
    std::string line;
    std::cout << "ready" << std::endl;
    std::getline(std::cin, line);
    std::mt19937 random(7);
    size_t entries = 0;
    for (int round = 0; round < 30; round++) {
        std::unordered_map<std::string, std::map<std::string, std::shared_ptr<Document>>> index;
        for (int number = 0; number < 2000; number++) {
            auto document = compose(random, number);
            for (const auto &word : document->words)
                index[word][document->title] = document;
        }
        entries += index.size();
    }
    std::cout << "done " << entries << std::endl;
}
