// A library that allocates in its constructor, and frees one of the two blocks in a static destructor.
#include <cstdlib>

static struct Holder {
    void *volatile freed = malloc(1111);
    void *volatile leaked = malloc(2222);

    ~Holder()
    {
        free(freed);
    }
} holder;
