/* The same random events give the same figures and margins from a profile, a summary, a raw trace and a snapshot. */
#include "attach/record/session/snapshot_result.h"
#include "tests/unit/written_trace.h"

enum { SEEDS = 40, STEPS = 6000, SLOTS = 4, PLACES = 24, MAP_PAGES = 16 };

/* What a plain model of the same events counts. */
struct model_heap {
    uint64_t random;
    uint32_t tids[SLOTS], next_tid;
    struct {
        uint64_t number; /* Of its allocation, or 0 if nothing is live here. */
        uint32_t tid;
    } places[PLACES];
    uint64_t latest_of_tid[STEPS];
    uint64_t allocations, temporary, missed, other_thread, older;
};

static uint64_t below(struct model_heap *model, uint64_t limit)
{
    return random_next(&model->random) % limit;
}

/* Few, so that threads keep reusing each other's. Some are a pool's, and some far apart. */
static uint64_t address_of(size_t place)
{
    return place % 3 == 0 ? 0x10000 + 48 * place : place % 3 == 1 ? POOL_ADDRESS_BIT | (0x10000 + place) : place << 30;
}

static void allocate(struct model_heap *model, struct written_trace *trace, uint16_t slot, size_t place)
{
    static const uint64_t sizes[] = {0, 24, 24, 24, 24, 1000, 5000, 1 << 20};
    uint32_t tid = model->tids[slot];
    model->missed += model->places[place].number != 0;
    model->places[place].number = model->latest_of_tid[tid] = ++model->allocations;
    model->places[place].tid = tid;
    written_trace_add(trace, (struct event){.type = EVENT_ALLOCATE,
                                            .address = address_of(place),
                                            .size = sizes[below(model, LENGTH_OF(sizes))],
                                            .node = below(model, 2) ? 1 : 1 + (uint32_t)below(model, TEST_STACKS),
                                            .slot = slot});
}

static void release(struct model_heap *model, struct written_trace *trace, uint16_t slot, size_t place)
{
    uint64_t number = model->places[place].number;
    model->older += !number;
    model->temporary += number && number == model->latest_of_tid[model->tids[slot]];
    model->other_thread += number && model->places[place].tid != model->tids[slot];
    model->places[place].number = 0;
    written_trace_add(trace, (struct event){.type = EVENT_FREE, .address = address_of(place), .slot = slot});
}

/* A slot gets a new thread, a new name, or the thread of another slot, as under a signal handler. */
static void change_thread(struct model_heap *model, struct written_trace *trace, uint16_t slot)
{
    uint64_t choice = below(model, 3);
    if (choice == 0 || !model->tids[slot])
        model->tids[slot] = ++model->next_tid;
    else if (choice == 1)
        model->tids[slot] = model->tids[below(model, SLOTS)];
    trace->sink->thread(trace->sink, slot, model->tids[slot], below(model, 4) ? "worker" : "other");
}

static void change_mapping(struct model_heap *model, struct written_trace *trace, uint16_t slot)
{
    struct event event = {.address = 0x7f0000000000 + 4096 * below(model, MAP_PAGES), .slot = slot};
    event.type = below(model, 2) ? EVENT_MAP : EVENT_UNMAP;
    event.size = 4096 * below(model, 5);
    event.node = 1 + (uint32_t)below(model, TEST_STACKS);
    event.flags = (uint32_t)below(model, 3);
    written_trace_add(trace, event);
}

static struct written_trace *play(struct model_heap *model, enum trace_kind kind, uint64_t interval, uint64_t seed)
{
    struct written_trace *trace = written_trace_begin(kind, interval);
    *model = (struct model_heap){.random = seed};
    for (size_t slot = 0; slot < SLOTS; slot++)
        change_thread(model, trace, (uint16_t)slot);
    for (size_t step = 1; step < STEPS; step++) {
        uint16_t slot = (uint16_t)below(model, SLOTS);
        size_t place = below(model, seed % 2 ? PLACES : 3), choice = below(model, 100);
        bool is_live = model->places[place].number;
        if (step % (STEPS / 3) == 0) {
            written_trace_tick(trace, step == STEPS / 3 ? "start" : "end");
        } else if (choice < 2) {
            written_trace_tick(trace, NULL);
        } else if (choice < 3) {
            change_thread(model, trace, slot);
        } else if (choice < 8) {
            change_mapping(model, trace, slot);
        } else if (choice < 18) {
            /* realloc, in place or not. */
            release(model, trace, slot, place);
            allocate(model, trace, slot, choice % 2 ? place : below(model, PLACES));
        } else {
            /* Now and then a free is missed, or is of an older block. */
            (is_live != (choice < 22) ? release : allocate)(model, trace, slot, place);
        }
    }
    written_trace_end(trace);
    return trace;
}

static void expect_same_metric(const struct figures *a, const struct figures *b, enum metric metric)
{
    assert_int_equal(a->of[metric], b->of[metric]);
    /* Variances are added up as floats, in no fixed order. */
    int64_t error = figures_error(a, metric);
    assert_in_range(llabs(error - figures_error(b, metric)), 0, error ? 1 + error / 100000 : 0);
}

static void expect_same_figures(const struct stack_figures *a, const struct stack_figures *b, bool has_peak)
{
    assert_int_equal(a->earlier_frees, b->earlier_frees);
    for (size_t node = 0; node <= TEST_STACKS; node++)
        for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
            /* Only a raw trace tells frees on other threads apart. */
            if (metric != METRIC_OTHER_THREAD_FREES && (metric != METRIC_PEAK || has_peak))
                expect_same_metric(&a->of[node], &b->of[node], metric);
}

static void expect_same_snapshot(const struct written_trace *trace, uint64_t interval,
                                 const struct stack_figures *expected)
{
    struct recording_snapshot snapshot = {.facts.sample_interval = interval};
    struct snapshot_names names;
    struct result result;
    profile_writer_snapshot(trace->profile, &snapshot.heap);
    snapshot_names_init(&names);
    snapshot_result_init(&result, &snapshot, &names, false);
    struct stack_figures found = stack_figures_of(&result);
    for (size_t node = 0; node <= TEST_STACKS; node++)
        for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
            if (metric != METRIC_TEMPORARY && (metric != METRIC_PEAK || node == 0))
                expect_same_metric(&expected->of[node], &found.of[node], metric);
    result_deinit(&result);
    snapshot_names_deinit(&names);
    heap_snapshot_deinit(&snapshot.heap);
}

static void expect_the_models_counts(const struct model_heap *model, const struct stack_figures *raw, bool is_sampled)
{
    assert_int_equal(raw->of[0].of[METRIC_TEMPORARY], is_sampled ? 0 : model->temporary);
    assert_int_equal(raw->earlier_frees, is_sampled ? 0 : model->older);
    if (is_sampled)
        return;
    assert_int_equal(raw->of[0].of[METRIC_ALLOCATIONS], model->allocations);
    assert_int_equal(raw->of[0].of[METRIC_MISSED_FREES], model->missed);
    assert_int_equal(raw->of[0].of[METRIC_OTHER_THREAD_FREES], model->other_thread);
}

static void compare_kinds(uint64_t interval, uint64_t seed)
{
    const struct analysis_options views[] = {
        {.min_age_ms = 0},
        {.since = boundary_parse("start"), .until = boundary_parse("end")},
        {.since = boundary_parse("200ms"), .min_age_ms = 10},
        {.threads = {(const char *const[]){"worker"}, 1}},
        {.mappings = true},
    };
    struct model_heap *model = xcalloc(1, sizeof *model);
    struct written_trace *traces[TRACE_RAW + 1];
    for (enum trace_kind kind = 0; kind <= TRACE_RAW; kind++)
        traces[kind] = play(model, kind, interval, seed);
    for (size_t i = 0; i < LENGTH_OF(views); i++) {
        struct stack_figures found[TRACE_RAW + 1];
        for (enum trace_kind kind = 0; kind <= TRACE_RAW; kind++) {
            found[kind] = written_trace_read(traces[kind], &views[i]);
            /* A summary knows when the whole heap was at its highest, but not a part of it. */
            bool has_peak = kind != TRACE_SUMMARY || !views[i].threads.count;
            expect_same_figures(&found[TRACE_PROFILE], &found[kind], has_peak);
        }
        if (i == 0) {
            expect_the_models_counts(model, &found[TRACE_RAW], interval);
            expect_same_snapshot(traces[TRACE_PROFILE], interval, &found[TRACE_PROFILE]);
            expect_same_snapshot(traces[TRACE_SUMMARY], interval, &found[TRACE_PROFILE]);
        }
    }
    for (enum trace_kind kind = 0; kind <= TRACE_RAW; kind++)
        written_trace_destroy(traces[kind]);
    free(model);
}

TEST(every_kind_of_trace_gives_the_same_figures)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++)
        compare_kinds(0, seed);
}

TEST(every_kind_of_sampled_trace_gives_the_same_estimates_and_margins)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++)
        compare_kinds(seed % 4 < 2 ? 4096 : 512 << 10, seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_trace_gives_the_same_figures),
        cmocka_unit_test(every_kind_of_sampled_trace_gives_the_same_estimates_and_margins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
