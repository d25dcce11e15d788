/* The sampler and the weights together estimate without bias, whatever the pattern of sizes. */
#include "attach/base/memory.h"
#include "attach/ledger/weight.h"
#include "tests/unit/unit.h"

enum { INTERVAL = 4096, SAMPLES_EACH = 40000, MAX_SITES = 4 };

/* Each site allocates its size in turn, until the rarest has been sampled often enough to show a bias of 2%. */
static void expect_unbiased(const uint64_t *sizes, size_t site_count, uint64_t seed)
{
    struct sampler sampler = {.random = seed};
    uint64_t random = ~seed, smallest = UINT64_MAX;
    struct weight sums[MAX_SITES] = {0};
    for (size_t i = 0; i < site_count; i++)
        smallest = sizes[i] < smallest ? sizes[i] : smallest;
    uint64_t rounds = (uint64_t)(SAMPLES_EACH * weight_factor(smallest, INTERVAL));
    sampler_draw(&sampler, INTERVAL);
    for (uint64_t round = 0; round < rounds; round++) {
        for (size_t i = 0; i < site_count; i++) {
            if (sampler_skips(&sampler, sizes[i]))
                continue;
            sampler_draw(&sampler, INTERVAL);
            struct weight weight = weight_of_sample(sizes[i], INTERVAL, &random);
            sums[i].bytes += weight.bytes;
            sums[i].count += weight.count;
        }
    }
    for (size_t i = 0; i < site_count; i++) {
        assert_in_range(sums[i].count, rounds * 98 / 100, rounds * 102 / 100);
        assert_in_range(sums[i].bytes, sizes[i] * rounds * 98 / 100, sizes[i] * rounds * 102 / 100);
    }
}

TEST(small_and_empty_blocks_are_estimated_without_bias)
{
    const uint64_t sizes[] = {0, 1, 8, 100};
    for (size_t i = 0; i < LENGTH_OF(sizes); i++)
        expect_unbiased(&sizes[i], 1, i);
}

TEST(blocks_near_and_far_above_the_interval_are_estimated_without_bias)
{
    const uint64_t sizes[] = {INTERVAL / 2, INTERVAL, UINT64_C(3) * INTERVAL, UINT64_C(1) << 32};
    for (size_t i = 0; i < LENGTH_OF(sizes); i++)
        expect_unbiased(&sizes[i], 1, 10 + i);
}

TEST(a_pattern_whose_period_is_the_interval_favours_no_site)
{
    expect_unbiased((const uint64_t[]){1023, 1023, 1023, 1023}, 4, 20);
    expect_unbiased((const uint64_t[]){64, INTERVAL - 64}, 2, 21);
}

TEST(a_small_block_is_not_hidden_by_the_huge_one_before_it)
{
    expect_unbiased((const uint64_t[]){1 << 20, 200}, 2, 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_and_empty_blocks_are_estimated_without_bias),
        cmocka_unit_test(blocks_near_and_far_above_the_interval_are_estimated_without_bias),
        cmocka_unit_test(a_pattern_whose_period_is_the_interval_favours_no_site),
        cmocka_unit_test(a_small_block_is_not_hidden_by_the_huge_one_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
