/* calls MODE: reaches the C allocator in every way. Each call asks for a size of its own. */
#include "tests/targets/hooking/common.h"

#include <malloc.h>

void old_cfree(void *block);
__asm__(".symver old_cfree, cfree@GLIBC_2.2.5");

/* Only newer libraries have these. */
__attribute__((weak)) void free_sized(void *block, size_t size);
__attribute__((weak)) void *mi_malloc(size_t size);

static void *(*volatile allocate)(size_t) = malloc;
static void (*volatile release)(void *) = free;
static void (*volatile copied_free)(void *);
static FILE *text;

static void slots(void)
{
    REQUIRE(!KEEP(&mi_malloc));
    free(KEEP(malloc(101)));
    release(allocate(102));
    KEEP (&free)(KEEP(&malloc)(103));
    free(KEEP(valloc(104)));
    free(KEEP(strdup(KEEP(&"four"[0]))));
}

static void family(void)
{
    void *block = KEEP(calloc(2, 101));
    block = KEEP(realloc(block, 203));
    old_cfree(KEEP(reallocarray(block, 2, 102)));
    REQUIRE(posix_memalign(&block, 64, 205) == 0);
    free(KEEP(block));
    free(KEEP(aligned_alloc(64, 256)));
    free(KEEP(memalign(64, 207)));
    free(KEEP(valloc(208)));
    block = KEEP(pvalloc(209));
    if (free_sized)
        free_sized(block, 209);
    else
        free(block);
}

FRAME static void inside_libc(void)
{
    char *line = NULL;
    size_t size = 0;
    REQUIRE(getline(&line, &size, text) > 0);
    REQUIRE(asprintf(&line, "%300d", 1) == 300);
    KEEP(strndup(KEEP(line), 20));
}

#define FAILS(call, error) REQUIRE((errno = 0, !KEEP(call)) && errno == (error))

static void failures(void)
{
    size_t huge = KEEP(SIZE_MAX / 2);
    void *kept = KEEP(malloc(301)), *untouched = &huge;
    FAILS(malloc(huge), ENOMEM);
    FAILS(calloc(huge + 1, 2), ENOMEM);
    FAILS(realloc(KEEP(kept), huge), ENOMEM);
    FAILS(reallocarray(KEEP(kept), huge + 1, 2), ENOMEM);
    FAILS(memalign(64, huge), ENOMEM);
    REQUIRE(posix_memalign(&untouched, KEEP(3U), 8) == EINVAL && untouched == &huge);
    errno = EDOM;
    REQUIRE(!KEEP(realloc(KEEP(malloc(302)), 0)));
    free(KEEP(malloc(0)));
    free(KEEP(NULL));
    REQUIRE(errno == EDOM);
}

static void hidden_frees(void)
{
    for (int i = 0; i < 100; i++)
        copied_free(KEEP(malloc(400)));
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {{"slots", slots},
                                        {"family", family},
                                        {"inside_libc", inside_libc},
                                        {"failures", failures},
                                        {"hidden_frees", hidden_frees},
                                        {0}};
    REQUIRE(argc == 2);
    copied_free = release;
    text = fmemopen("one\ntwo\n", 8, "r");
    fgetc(text);
    return serve(find_mode(modes, argv[1])->run);
}
