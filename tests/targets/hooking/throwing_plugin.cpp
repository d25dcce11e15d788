/* A plugin that throws and catches. */
#include "tests/targets/hooking/common.h"

#include <stdexcept>

FRAME static void fail()
{
    throw std::runtime_error("a message that is too long to be stored in place");
}

extern "C" void plugin_run()
{
    try {
        fail();
    } catch (const std::exception &) {
        KEEP(new char[502]);
    }
}
