/* Calls every form of operator new and delete. With an argument, one fails first. */
#include "tests/targets/hooking/common.h"

#include <new>

static void work()
{
    const std::align_val_t wide{64};
    const std::nothrow_t &quiet = std::nothrow;
    operator delete(KEEP(operator new(1001)));
    operator delete(KEEP(operator new(1002)), 1002);
    operator delete(KEEP(operator new(1003, quiet)), quiet);
    operator delete[](KEEP(operator new[](1004)));
    operator delete[](KEEP(operator new[](1005)), 1005);
    operator delete[](KEEP(operator new[](1006, quiet)), quiet);
    operator delete(KEEP(operator new(1024, wide)), wide);
    operator delete(KEEP(operator new(1088, wide)), 1088, wide);
    operator delete(KEEP(operator new(1152, wide, quiet)), wide, quiet);
    operator delete[](KEEP(operator new[](1216, wide)), wide);
    operator delete[](KEEP(operator new[](1280, wide)), 1280, wide);
    operator delete[](KEEP(operator new[](1344, wide, quiet)), wide, quiet);
}

static void work_after_failure()
{
    bool caught = false;
    try {
        KEEP(operator new(KEEP(SIZE_MAX / 4)));
    } catch (const std::bad_alloc &) {
        caught = true;
    }
    REQUIRE(caught && !KEEP(operator new(KEEP(SIZE_MAX / 4), std::nothrow)));
    work();
}

int main(int argc, char **)
{
    return serve(argc > 1 ? work_after_failure : work);
}
