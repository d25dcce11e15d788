/* With the real sampler, a figure's margin holds the true value as often as the reports say. */
#include "tests/unit/written_trace.h"

#include <stdio.h>

enum { SEEDS = 200, LEAST_HELD = SEEDS * 93 / 100, INTERVAL = 16384, ROUNDS = 4000, ROUNDS_PER_TICK = 100 };

/* Every `period` rounds, a stack allocates a block that lives for `lifetime` rounds, or for ever if that is 0. */
struct size_habit {
    uint32_t node;
    uint64_t size, period, lifetime;
};

static const struct size_habit mixes[][TEST_STACKS] = {
    /* One stack leaks small blocks and frees large ones, and another does the opposite. */
    {{1, 64, 1, 0}, {1, 200000, 2, 1}, {2, 64, 1, 1}, {2, 30000, 400, 0}},
    /* Few samples or none. */
    {{1, 8, 1, 0}, {2, 16, 4, 0}, {3, 100, 40, 0}, {4, 5000, 1000, 0}, {5, 24, 2, 900}},
    /* Sizes around the interval. */
    {{1, INTERVAL / 4, 20, 0}, {2, INTERVAL, 50, 700}, {3, 3 * (uint64_t)INTERVAL, 100, 0}, {3, 300, 2, 0}},
    /* A heap that turns over and does not grow. */
    {{1, 500, 1, 100}, {2, 2000, 1, 10}, {3, 48, 1, 1500}},
    /* Many samples. */
    {{1, 1000, 1, 0}, {2, 700, 1, 1000}, {2, 40, 1, 0}},
};

/* With an interval of 0, every block is recorded. */
static struct written_trace *play(const struct size_habit *mix, enum trace_kind kind, uint64_t interval, uint64_t seed)
{
    struct written_trace *trace = written_trace_begin(kind, interval);
    bool(*is_recorded)[ROUNDS] = xcalloc(TEST_STACKS, sizeof *is_recorded);
    struct sampler sampler = {.random = hash_combine(0, seed)};
    sampler_draw(&sampler, interval);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        if (round % ROUNDS_PER_TICK == 0)
            written_trace_tick(trace, NULL);
        for (uint64_t i = 0; i < TEST_STACKS && mix[i].node; i++) {
            uint64_t base = (i + 1) << 32, birth = round - mix[i].lifetime;
            if (birth < round && is_recorded[i][birth])
                written_trace_add(trace, (struct event){.type = EVENT_FREE, .address = base + 16 * birth});
            if (round % mix[i].period || sampler_skips(&sampler, mix[i].size))
                continue;
            sampler_draw(&sampler, interval);
            is_recorded[i][round] = true;
            written_trace_add(trace, (struct event){.address = base + 16 * round, mix[i].size, .node = mix[i].node});
        }
    }
    written_trace_end(trace);
    free(is_recorded);
    return trace;
}

static void expect_margins_to_hold(const struct size_habit *mix, const struct analysis_options *view)
{
    struct written_trace *trace = play(mix, TRACE_PROFILE, 0, 0);
    struct stack_figures truth = written_trace_read(trace, view);
    written_trace_destroy(trace);
    unsigned held[TEST_STACKS + 1][METRIC_COUNT] = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        trace = play(mix, (enum trace_kind)(seed % (TRACE_RAW + 1)), INTERVAL, seed);
        struct stack_figures found = written_trace_read(trace, view);
        written_trace_destroy(trace);
        for (size_t node = 0; node <= TEST_STACKS; node++)
            for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
                held[node][metric] += llabs(found.of[node].of[metric] - truth.of[node].of[metric]) <=
                                      figures_error(&found.of[node], metric);
    }
    unsigned misses = 0;
    for (size_t node = 0; node <= TEST_STACKS; node++) {
        for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
            if (metric == METRIC_TEMPORARY || held[node][metric] >= LEAST_HELD)
                continue;
            fprintf(stderr, "stack %zu of the mix that begins with %d bytes: %s held %u times\n", node, (int)mix->size,
                    metrics[metric].key, held[node][metric]);
            misses++;
        }
    }
    assert_int_equal(misses, 0);
}

TEST(margins_hold_in_total_and_by_stack)
{
    for (size_t i = 0; i < LENGTH_OF(mixes); i++)
        expect_margins_to_hold(mixes[i], &(struct analysis_options){0});
}

TEST(margins_hold_in_a_window_and_with_a_least_age)
{
    struct analysis_options view = {
        .since = boundary_parse("150ms"), .until = boundary_parse("350ms"), .min_age_ms = 80};
    for (size_t i = 0; i < LENGTH_OF(mixes); i++)
        expect_margins_to_hold(mixes[i], &view);
}

TEST(a_margin_is_not_much_wider_than_it_has_to_be)
{
    struct written_trace *trace = play(mixes[LENGTH_OF(mixes) - 1], TRACE_SUMMARY, INTERVAL, 1);
    struct stack_figures found = written_trace_read(trace, &(struct analysis_options){0});
    written_trace_destroy(trace);
    /* 4 MB are 244 intervals, and 2.2 standard errors of that many samples are 14%. */
    assert_in_range(figures_error(&found.of[1], METRIC_LEAKED), 4000000 * 12 / 100, 4000000 * 17 / 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(margins_hold_in_total_and_by_stack),
        cmocka_unit_test(margins_hold_in_a_window_and_with_a_least_age),
        cmocka_unit_test(a_margin_is_not_much_wider_than_it_has_to_be),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
