/* Sharing of symbol files, among processes and among threads. The names come from this program. */
#include "attach/base/mapping_guard.h"
#include "attach/base/memory.h"
#include "attach/symbols/symbols.h"
#include "tests/unit/unit.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static struct symbol_file *open_self(struct symbol_cache *cache)
{
    return symbol_file_open(
        cache,
        &(struct symbol_source){.fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC), .root_fd = -1, .path = "self"});
}

static void *name_self(void *cache)
{
    uint64_t address = (uintptr_t)name_self - _r_debug.r_map->l_addr;
    struct symbol_frame frame = {0};
    symbol_file_lookup(open_self(cache), address, &frame, 1);
    return (void *)frame.function;
}

TEST(one_build_is_opened_once)
{
    struct symbol_cache *cache = symbol_cache_create(NULL, 0);
    assert_ptr_equal(open_self(cache), open_self(cache));
    symbol_cache_destroy(cache);
}

TEST(threads_open_and_look_up_together)
{
    struct symbol_cache *cache = symbol_cache_create(NULL, 0);
    pthread_t threads[8];
    for (size_t i = 0; i < LENGTH_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, name_self, cache), 0);
    for (size_t i = 0; i < LENGTH_OF(threads); i++) {
        void *name;
        assert_int_equal(pthread_join(threads[i], &name), 0);
        assert_non_null(name);
        assert_string_equal(name, "name_self");
    }
    symbol_cache_destroy(cache);
}

static unsigned line_in_libc(uint64_t memory_limit)
{
    Dl_info module;
    assert_true(dladdr(dlsym(RTLD_NEXT, "getenv"), &module));
    struct symbol_cache *cache = symbol_cache_create(NULL, 0);
    symbol_cache_limit_memory(cache, memory_limit);
    struct symbol_file *file =
        symbol_file_open(cache, &(struct symbol_source){.fd = -1, .root_fd = -1, .path = module.dli_fname});
    struct symbol_frame frame;
    assert_int_equal(symbol_file_lookup(file, (uintptr_t)module.dli_saddr - (uintptr_t)module.dli_fbase, &frame, 1), 1);
    assert_string_equal(frame.function, "getenv");
    symbol_cache_destroy(cache);
    return frame.line;
}

/* libc6-dbg is compressed. */
TEST(lines_are_given_up_to_stay_within_the_memory_limit)
{
    assert_int_not_equal(line_in_libc(UINT64_MAX), 0);
    assert_int_equal(line_in_libc(1 << 20), 0);
}

static void *read_truncated_file(void *unused)
{
    (void)unused;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    int fd = memfd_create("truncated", MFD_CLOEXEC);
    const volatile char *byte = write(fd, "x", 1) == 1 ? mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    mapping_guard_begin();
    bool is_right = byte != MAP_FAILED && *byte == 'x' && mapping_guard_end();
    mapping_guard_begin();
    is_right = is_right && ftruncate(fd, 0) == 0 && *byte == 0 && !mapping_guard_end();
    close(fd);
    return is_right ? "survived" : NULL;
}

/* The guard installs its handler on first use, and cmocka replaces it for each test. So this one runs first. */
TEST(a_file_that_is_truncated_while_it_is_read_gives_zeroes)
{
    pthread_t thread;
    void *outcome;
    assert_int_equal(pthread_create(&thread, NULL, read_truncated_file, NULL), 0);
    assert_int_equal(pthread_join(thread, &outcome), 0);
    assert_non_null(outcome);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_that_is_truncated_while_it_is_read_gives_zeroes),
        cmocka_unit_test(one_build_is_opened_once),
        cmocka_unit_test(threads_open_and_look_up_together),
        cmocka_unit_test(lines_are_given_up_to_stay_within_the_memory_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
