/* Random events through the filter that frees a slab's pieces, beside the plainest model of it. */
#include "tests/unit/unit.h"

#include "attach/base/memory.h"
#include "track/base/sampler.h"
#include "track/drain/slabs.h"
#include "track/format/call.h"

#include <stdlib.h>

enum { BASE = 0x7f0000, PLACES = 8, PLACE_BYTES = 50000, SPAN = PLACES * PLACE_BYTES };

typedef ARRAY(struct event) event_list;

struct model {
    struct sink sink;
    event_list seen, expected;
    struct event blocks[PLACES]; /* The address is 0 where there is none. */
    bool is_live[SPAN];
};

static void collect(struct sink *sink, const struct event *events, size_t count)
{
    assert_in_range(count, 1, MAX_EVENTS_AT_ONCE);
    for (size_t i = 0; i < count; i++)
        ARRAY_PUSH(&((struct model *)sink)->seen, events[i]);
}

static struct event change_piece(struct model *model, uint64_t offset)
{
    model->is_live[offset] ^= true;
    struct event event = {.address = (BASE + offset) | POOL_ADDRESS_BIT,
                          .size = 1,
                          .type = model->is_live[offset] ? EVENT_ALLOCATE : EVENT_FREE,
                          .call = CALL_POOL};
    ARRAY_PUSH(&model->expected, event);
    return event;
}

static struct event change_block(struct model *model, uint64_t *random)
{
    uint64_t place = random_next(random) % PLACES;
    struct event *block = &model->blocks[place], event = *block;
    bool is_slab = block->address ? block->type == EVENT_SLAB : random_next(random) % 2;
    if (block->address) {
        event.type = EVENT_FREE;
        event.size = random_next(random) % 4 == 0;
        bool frees_pieces = !event.size && (is_slab || block->size >= 256);
        for (uint64_t offset = block->address - BASE; frees_pieces && offset < block->address - BASE + block->size;
             offset++)
            if (model->is_live[offset])
                change_piece(model, offset);
        block->address = 0;
    } else {
        event = *block =
            (struct event){.address = BASE + place * PLACE_BYTES + random_next(random) % 100,
                           .size = 1 + random_next(random) % (random_next(random) % 2 ? 400 : PLACE_BYTES - 100),
                           .type = is_slab ? EVENT_SLAB : EVENT_ALLOCATE};
    }
    if (!is_slab)
        ARRAY_PUSH(&model->expected, event);
    return event;
}

static void pieces_go_with_the_block_that_they_lie_in(void **state)
{
    (void)state;
    struct model *model = xcalloc(1, sizeof *model);
    struct slabs *slabs = xcalloc(1, sizeof *slabs);
    model->sink.events = collect;
    uint64_t random = 1;
    for (int round = 0; round < 2000; round++) {
        struct event events[MAX_EVENTS_AT_ONCE];
        size_t count = random_next(&random) % MAX_EVENTS_AT_ONCE;
        /* Near the start of a place they are dense, so that many lie just inside and outside a block. */
        for (size_t i = 0; i < count; i++) {
            uint64_t offset =
                random_next(&random) % PLACES * PLACE_BYTES + random_next(&random) % (i % 2 ? 520 : PLACE_BYTES);
            events[i] = random_next(&random) % 200 ? change_piece(model, offset) : change_block(model, &random);
        }
        assert_true(slabs_filter(slabs, &model->sink, events, count));
    }
    assert_int_equal(model->seen.count, model->expected.count);
    for (size_t i = 0; i < model->seen.count; i++) {
        assert_int_equal(model->seen.items[i].address, model->expected.items[i].address);
        assert_int_equal(model->seen.items[i].type, model->expected.items[i].type);
    }
    slabs_deinit(slabs);
    free(slabs);
    free(model->seen.items);
    free(model->expected.items);
    free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(pieces_go_with_the_block_that_they_lie_in)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
