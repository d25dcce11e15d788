/* The parts of reading that no command shows directly: names, floors, series, and following a trace. */
#include "attach/analysis/floors.h"
#include "attach/analysis/naming.h"
#include "attach/analysis/result.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>
#include <zstd.h>

static const char header[] = "v 10400 3\n#H 1 profile\ns 4 keep\ns 6 keep.c\ni 10 0 1 2 7\nt 1 0\na 64 1 0\n";

TEST(short_names_keep_what_identifies_a_function)
{
    static const char *const cases[][2] = {
        {"main", "main"},
        {"[stack cut]", "[stack cut]"},
        {"ns::Cache<int, std::less<int> >::put(int const&) const", "ns::Cache<>::put"},
        {"std::unique_ptr<A> ns::make<A, int>(int&&)", "ns::make<>"},
        {"(anonymous namespace)::parse(char const*) [clone .cold]", "parse"},
        {"main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator()"},
        {"Log::operator<<(std::vector<int> const&)", "Log::operator<<"},
        {"Ptr<A>::operator->() const", "Ptr<>::operator->"},
        {"operator new[](unsigned long)", "operator new[]"},
        {"<alloc::vec::Vec<T,A> as core::clone::Clone>::clone", "<alloc::vec::Vec<> as core::clone::Clone>::clone"},
        {"unbalanced::name<(", "unbalanced::name<("},
    };
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        char *name = name_shorten(cases[i][0]);
        assert_string_equal(name, cases[i][1]);
        free(name);
    }
}

TEST(floors_equal_the_lowest_level_of_each_bucket_however_they_were_coarsened)
{
    enum { STEPS = TIME_BUCKETS * 4 };
    for (unsigned seed = 0; seed < 200; seed++) {
        unsigned random = seed;
        struct floors floors = {0};
        int64_t expected[TIME_BUCKETS], found[TIME_BUCKETS] = {0}, live = 0;
        for (size_t step = 0, width = 1; step < STEPS; step++) {
            if (step / width == TIME_BUCKETS) {
                floors_coarsen(&floors);
                width *= 2;
            }
            if (step % 4 == 0)
                expected[step / 4] = live;
            if (rand_r(&random) % (1 + (int)seed % 9) == 0) {
                live = rand_r(&random) % 5;
                floors_observe(&floors, step / width, live);
                expected[step / 4] = MIN(expected[step / 4], live);
            }
        }
        floors_add_to(&floors, found, TIME_BUCKETS);
        assert_memory_equal(found, expected, sizeof found);
        floors_deinit(&floors);
    }
}

static void feed(struct analysis *analysis, const char *text)
{
    struct error error;
    assert_true(reader_feed(analysis_reader(analysis), text, strlen(text), &error));
}

static struct result snapshot(struct analysis *analysis, struct catalog *catalog)
{
    struct result result;
    struct error error;
    result_init(&result, catalog);
    assert_true(result_add(&result, analysis, "", &error));
    return result;
}

TEST(a_series_has_leaks_by_birth_and_live_bytes_by_time)
{
    struct catalog catalog;
    catalog_init(&catalog);
    struct analysis *analysis =
        analysis_create(&catalog, &(struct analysis_options){.keep_series = true, .min_age_ms = 100});
    feed(analysis, header);
    feed(analysis, "+ 0\nc a\n+ 0\nc 3e8\n+ 0\n- 0 0 1\nc 1400\n- 0 3\n+ 0\n");
    struct result result = snapshot(analysis, &catalog);
    const struct point expected[] = {
        {.ms = 0, .allocations = 2, .bytes = 200, .live_change = 200, .leaked_allocations = 1, .leaked_bytes = 100},
        {.ms = 960, .allocations = 1, .bytes = 100, .temporary = 1},
        {.ms = 5120, .allocations = 1, .bytes = 100},
    };
    assert_int_equal(result.timeline.bucket_ms, 80);
    assert_int_equal(result.stacks.items[0].points.count, LENGTH_OF(expected));
    assert_memory_equal(result.stacks.items[0].points.items, expected, sizeof expected);
    result_deinit(&result);
    analysis_destroy(analysis);
    catalog_deinit(&catalog);
}

static void append_flushed(int fd, ZSTD_CCtx *zstd, const char *text)
{
    char packed[1024];
    ZSTD_outBuffer to = {packed, sizeof packed, 0};
    assert_int_equal(ZSTD_compressStream2(zstd, &to, &(ZSTD_inBuffer){text, strlen(text), 0}, ZSTD_e_flush), 0);
    assert_int_equal(write(fd, packed, to.pos), to.pos);
}

TEST(a_trace_can_be_followed_while_it_is_written)
{
    int fd = memfd_create("trace", 0);
    char *path = xasprintf("/proc/self/fd/%d", fd);
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    struct error error;
    struct catalog catalog;
    catalog_init(&catalog);
    struct analysis *analysis = analysis_create(&catalog, &(struct analysis_options){0});
    struct input *input = input_open(path, &error);
    const struct {
        const char *text;
        int64_t leaked;
    } steps[] = {{"", 0}, {header, 0}, {"+ 0\n+", 100}, {"", 100}, {" 0\nc a\n", 200}, {"- 0 1\n", 100}};
    for (size_t i = 0; i < LENGTH_OF(steps); i++) {
        append_flushed(fd, zstd, steps[i].text);
        for (int polls = 0; polls < 50; polls++)
            assert_true(reader_pull(analysis_reader(analysis), input, &(bool){false}, &error));
        struct result result = snapshot(analysis, &catalog);
        assert_int_equal(result.totals.of[METRIC_LEAKED], steps[i].leaked);
        result_deinit(&result);
    }
    input_close(input);
    analysis_destroy(analysis);
    catalog_deinit(&catalog);
    ZSTD_freeCCtx(zstd);
    free(path);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_names_keep_what_identifies_a_function),
        cmocka_unit_test(floors_equal_the_lowest_level_of_each_bucket_however_they_were_coarsened),
        cmocka_unit_test(a_series_has_leaks_by_birth_and_live_bytes_by_time),
        cmocka_unit_test(a_trace_can_be_followed_while_it_is_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
