/* Units and text. */
#include "attach/base/clock.h"
#include "attach/base/memory.h"
#include "attach/base/text.h"
#include "attach/base/units.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

static uint64_t parsed(bool (*parse)(const char *, uint64_t *), const char *text)
{
    uint64_t value;
    assert_true(parse(text, &value));
    return value;
}

TEST(sizes_are_powers_of_1024_in_any_case)
{
    assert_int_equal(parsed(units_parse_size, "512"), 512);
    assert_int_equal(parsed(units_parse_size, "512B"), 512);
    assert_int_equal(parsed(units_parse_size, "64k"), 64 << 10);
    assert_int_equal(parsed(units_parse_size, "64 KB"), 64 << 10);
    assert_int_equal(parsed(units_parse_size, "1.5M"), 3 << 19);
    assert_int_equal(parsed(units_parse_size, "2gIb"), UINT64_C(2) << 30);
}

TEST(times_are_exact_and_default_to_seconds)
{
    assert_int_equal(parsed(units_parse_time, "30"), 30 * SECOND);
    assert_int_equal(parsed(units_parse_time, "0.3s"), 300 * MILLISECOND);
    assert_int_equal(parsed(units_parse_time, "250MS"), 250 * MILLISECOND);
    assert_int_equal(parsed(units_parse_time, "5m"), 300 * SECOND);
    assert_int_equal(parsed(units_parse_time, "2h"), 7200 * SECOND);
}

TEST(malformed_and_huge_numbers_are_refused)
{
    static const char *const texts[] = {"",      ".",   "k",   "-1",  "+1",  "1e3",         "0x10",
                                        "1.2.3", "nan", "1kk", "1ib", "1,5", "9999999999P", "99999999999999999999"};
    uint64_t value;
    for (size_t i = 0; i < LENGTH_OF(texts); i++) {
        assert_false(units_parse_size(texts[i], &value));
        assert_false(units_parse_time(texts[i], &value));
        assert_false(units_parse_count(texts[i], &value));
    }
    assert_false(units_parse_size("1.5", &value));
    assert_false(units_parse_count("1.0", &value));
    assert_false(units_parse_time("9999999h", &value));
}

TEST(figures_are_shown_in_human_units)
{
    assert_string_equal(units_size(1023).text, "1023 B");
    assert_string_equal(units_size(1536).text, "1.50 KiB");
    assert_string_equal(units_size((1 << 20) - 1).text, "1.00 MiB");
    assert_string_equal(units_size(UINT64_MAX).text, "16.0 EiB");
    assert_string_equal(units_size_change(INT64_MIN).text, "-8.00 EiB");
    assert_string_equal(units_size_change(7).text, "+7 B");
    assert_string_equal(units_duration(1520 * MILLISECOND).text, "1.52 s");
    assert_string_equal(units_duration(303 * SECOND).text, "5m 03s");
    assert_string_equal(units_count(999).text, "999");
    assert_string_equal(units_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
}

static void assert_escaped(char *(*escape)(const char *), const char *text, const char *expected)
{
    char *escaped = escape(text);
    assert_string_equal(escaped, expected);
    free(escaped);
}

TEST(only_printable_utf8_reaches_a_terminal)
{
    assert_escaped(text_printable, "größe 堆 🙂", "größe 堆 🙂");
    assert_escaped(text_printable, "\033[2J\n\xc2\x9b", "\\x1b[2J\\x0a\\xc2\\x9b");
    assert_escaped(text_printable, "\xc0\xaf\xed\xa0\x80\xe2\x82", "\\xc0\\xaf\\xed\\xa0\\x80\\xe2\\x82");
    assert_escaped(text_valid_utf8, "\n\xff", "\n\\xff");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_powers_of_1024_in_any_case),
        cmocka_unit_test(times_are_exact_and_default_to_seconds),
        cmocka_unit_test(malformed_and_huge_numbers_are_refused),
        cmocka_unit_test(figures_are_shown_in_human_units),
        cmocka_unit_test(only_printable_utf8_reaches_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
