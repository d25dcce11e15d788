/* Allocates through much of the C++ standard library. */
#include "tests/targets/hooking/common.h"

#include <filesystem>
#include <iomanip>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

static void use_library()
{
    std::map<std::string, std::vector<std::string>> words;
    for (int i = 0; i < 20; i++) {
        std::ostringstream text;
        text << "a_rather_long_word_" << i * 0.5 << std::quoted(std::locale("C.UTF-8").name());
        words[text.str()].push_back(std::filesystem::canonical("."));
    }
}

int main()
{
    return serve([] { std::thread(use_library).join(); });
}
