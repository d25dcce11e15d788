// The same allocations however it is recorded. Waits for a line before and after; an argument is for
// heapattach_start().
#include <cstdlib>
#include <heapattach.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#define SITE extern "C" __attribute__((noinline)) void

static void *volatile kept;

SITE site_leak()
{
    for (size_t i = 1; i <= 100; i++)
        kept = malloc(i);
}

SITE site_churn()
{
    for (size_t i = 0; i < 5000; i++)
        free(kept = calloc(i % 7 + 1, 24));
}

SITE site_grow()
{
    void *block = nullptr;
    for (size_t size = 16; size <= 1 << 20; size *= 2)
        kept = block = realloc(block, size);
    free(block);
}

SITE site_aligned()
{
    for (size_t i = 0; i < 10; i++)
        kept = memalign(256, 512);
}

SITE site_new()
{
    for (size_t i = 0; i < 40; i++) {
        kept = new long[i + 1];
        if (i % 2)
            delete[] static_cast<long *>(kept);
    }
}

static bool meet()
{
    char line;
    return write(STDOUT_FILENO, "ready\n", 6) == 6 && read(STDIN_FILENO, &line, 1) >= 0;
}

int main(int argc, char **argv)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
#ifdef LINKED
    if (argc != 2 || heapattach_start(argv[1]) != 0)
        return 1;
#else
    (void)argc, (void)argv;
#endif
    meet();
    void (*const sites[])() = {site_leak, site_churn, site_grow, site_aligned, site_new};
    for (auto site : sites)
        site();
    return meet() ? 0 : 1;
}
