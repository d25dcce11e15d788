/* The ledger's map of live blocks: its contents, their order, and its size. */
#include "attach/base/memory.h"
#include "attach/ledger/block_map.h"
#include "tests/unit/unit.h"
#include "track/base/sampler.h"
#include "track/format/call.h"

#include <stdlib.h>

static struct live_block block_for(uint64_t address)
{
    uint64_t mixed = hash_combine(0, address);
    return (struct live_block){(uint32_t)mixed, (uint32_t)(mixed >> 32), (uint32_t)(mixed >> 20) & BLOCK_THREAD_MASK};
}

static void expect_block(uint64_t address, struct live_block block)
{
    struct live_block expected = block_for(address);
    assert_memory_equal(&block, &expected, sizeof block);
}

static void put(struct block_map *map, uint64_t address, bool is_live)
{
    struct live_block replaced;
    assert_int_equal(block_map_put(map, address, block_for(address), &replaced), is_live);
    if (is_live)
        expect_block(address, replaced);
}

static void take(struct block_map *map, uint64_t address, bool is_live)
{
    struct live_block block;
    assert_int_equal(block_map_take(map, address, &block), is_live);
    if (is_live)
        expect_block(address, block);
}

struct visited_blocks {
    uint64_t count, latest;
};

static void expect_ascending(void *context, uint64_t address, struct live_block block)
{
    struct visited_blocks *visited = context;
    assert_true(!visited->count++ || address > visited->latest);
    visited->latest = address;
    expect_block(address, block);
}

static void destroy(struct block_map *map)
{
    block_map_deinit(map);
    free(map);
}

TEST(any_addresses_come_and_go_and_are_visited_in_order)
{
    enum { EACH = 20000, STEPS = 600000 };
    static const struct {
        uint64_t first, stride;
    } families[] = {{0x555500000000, 48},       {POOL_ADDRESS_BIT | 0x555500000000, 3},
                    {0x7f0000000000, 65552},    {0, 1},
                    {UINT64_MAX - EACH + 1, 1}, {1ULL << 47, 1ULL << 32}};
    struct block_map *map = xcalloc(1, sizeof *map);
    bool *is_live = xcalloc(LENGTH_OF(families) * EACH, sizeof *is_live);
    uint64_t random = 1, count = 0;
    for (uint64_t step = 0; step < STEPS; step++) {
        size_t number = random_next(&random) % (LENGTH_OF(families) * EACH);
        uint64_t address = families[number / EACH].first + families[number / EACH].stride * (number % EACH);
        bool puts = random_next(&random) % 10 < (step < STEPS / 2 ? 8 : 2);
        (puts ? put : take)(map, address, is_live[number]);
        count += (uint64_t)(puts - is_live[number]);
        is_live[number] = puts;
    }
    struct visited_blocks visited = {0};
    block_map_visit(map, expect_ascending, &visited);
    assert_int_equal(visited.count, count);
    free(is_live);
    destroy(map);
}

enum { MANY = 5000000, SPARE_BYTES = 16 << 20 };

static size_t bytes_of(const struct block_map *map)
{
    return map->capacity * sizeof(struct block_entry);
}

TEST(a_large_heap_takes_24_bytes_a_block_and_gives_them_back)
{
    struct block_map *map = xcalloc(1, sizeof *map);
    for (uint64_t i = 0; i < MANY; i++)
        put(map, 0x10000000 + 32 * i, false);
    assert_in_range(bytes_of(map), 0, 24 * MANY);
    for (uint64_t i = 0; i < MANY; i++)
        if (i % 100)
            take(map, 0x10000000 + 32 * i, true);
    for (uint64_t ms = 0; ms < 10000; ms += 25)
        block_map_trim(map, ms, true);
    assert_in_range(bytes_of(map), 0, SPARE_BYTES);
    for (uint64_t i = 0; i < MANY; i += 100)
        take(map, 0x10000000 + 32 * i, true);
    destroy(map);
}

TEST(a_heap_that_moves_leaves_no_tables_behind)
{
    enum { LIVE = 50000 };
    struct block_map *map = xcalloc(1, sizeof *map);
    for (uint64_t i = 0; i < MANY; i++) {
        put(map, 0x10000000 + 256 * i, false);
        take(map, 0x10000000 + 256 * (i - LIVE), i >= LIVE);
    }
    assert_in_range(bytes_of(map), 0, 2 * SPARE_BYTES);
    destroy(map);
}

TEST(the_directories_of_a_scattered_heap_grow_one_at_a_time)
{
    enum { RANGES = 800000, FIRST_COUNTED = 400000, BATCH = 2048 };
    struct block_map *map = xcalloc(1, sizeof *map);
    size_t capacities[BLOCK_MAP_DIRECTORIES] = {0};
    for (uint64_t i = 1; i <= RANGES; i++) {
        put(map, i << RANGE_BITS, false);
        size_t grown = 0;
        for (size_t j = 0; j < BLOCK_MAP_DIRECTORIES && i % BATCH == 0; j++) {
            grown += capacities[j] != map->directories[j].capacity;
            capacities[j] = map->directories[j].capacity;
        }
        assert_true(i < FIRST_COUNTED || grown <= 1);
    }
    destroy(map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_addresses_come_and_go_and_are_visited_in_order),
        cmocka_unit_test(a_large_heap_takes_24_bytes_a_block_and_gives_them_back),
        cmocka_unit_test(a_heap_that_moves_leaves_no_tables_behind),
        cmocka_unit_test(the_directories_of_a_scattered_heap_grow_one_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
