#include "tests/unit/unit.h"

#include "attach/entries/inventory.h"

#include <string.h>

static void a_note_that_leaves_gaps_out_says_so_once(void **state)
{
    (void)state;
    struct inventory inventory = {0};
    for (int i = 0; i < 1000; i++)
        inventory_add_note(&inventory, xasprintf("gap %d", i));
    assert_non_null(strstr(inventory.note, "gap 0. Also, gap 1. Also"));
    assert_string_equal(strstr(inventory.note, "There are more"), "There are more such gaps");
    assert_in_range(strlen(inventory.note), 1000, 1100);
    inventory_deinit(&inventory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_note_that_leaves_gaps_out_says_so_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
