#include "attach/base/units.h"

#include "attach/base/clock.h"
#include "attach/base/memory.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

/* A number kept as digits / divisor: "0.3s" must be exact, which a double cannot promise. */
struct decimal {
    unsigned __int128 digits;
    uint64_t divisor;
};

/* Returns what follows the number and its spaces, or NULL. */
static const char *decimal_parse(const char *text, struct decimal *number)
{
    *number = (struct decimal){.divisor = 1};
    bool in_fraction = false, has_digit = false;
    for (;; text++) {
        if (*text == '.' && !in_fraction) {
            in_fraction = true;
            continue;
        }
        if (!isdigit((unsigned char)*text))
            return has_digit ? text + strspn(text, " ") : NULL;
        has_digit = true;
        number->digits = number->digits * 10 + (unsigned)(*text - '0');
        if (number->digits > UINT64_MAX ||
            __builtin_mul_overflow(number->divisor, in_fraction ? 10U : 1U, &number->divisor))
            return NULL;
    }
}

static bool decimal_scale(struct decimal number, uint64_t unit, uint64_t *value)
{
    unsigned __int128 scaled = number.digits * unit / number.divisor;
    if (scaled > INT64_MAX)
        return false;
    *value = (uint64_t)scaled;
    return true;
}

bool units_parse_size(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "kmgtp";
    struct decimal number;
    const char *suffix = decimal_parse(text, &number);
    if (!suffix)
        return false;
    const char *prefix = *suffix ? strchr(prefixes, tolower((unsigned char)*suffix)) : NULL;
    if (prefix)
        suffix += tolower((unsigned char)suffix[1]) == 'i' ? 2 : 1;
    if (*suffix && strcasecmp(suffix, "b") != 0)
        return false;
    if (!prefix)
        return number.digits % number.divisor == 0 && decimal_scale(number, 1, bytes);
    return decimal_scale(number, UINT64_C(1024) << 10 * (prefix - prefixes), bytes);
}

bool units_parse_time(const char *text, uint64_t *nanoseconds)
{
    static const struct {
        const char *suffix;
        uint64_t length;
    } units[] = {{"", SECOND},  {"ns", 1},       {"us", MICROSECOND}, {"ms", MILLISECOND}, {"s", SECOND},
                 {"m", MINUTE}, {"min", MINUTE}, {"h", HOUR},         {"d", DAY}};
    struct decimal number;
    const char *suffix = decimal_parse(text, &number);
    for (size_t i = 0; suffix && i < LENGTH_OF(units); i++)
        if (strcasecmp(suffix, units[i].suffix) == 0)
            return decimal_scale(number, units[i].length, nanoseconds);
    return false;
}

bool units_parse_count(const char *text, uint64_t *count)
{
    struct decimal number;
    return text[strspn(text, "0123456789")] == '\0' && decimal_parse(text, &number) && decimal_scale(number, 1, count);
}

__attribute__((format(printf, 1, 2))) static struct units_text units_format(const char *format, ...)
{
    struct units_text result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

static struct units_text three_digits(double value, const char *unit)
{
    return units_format("%.*f %s", (value < 9.995) + (value < 99.95), value, unit);
}

struct units_text units_size(uint64_t bytes)
{
    static const char *const names[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    if (bytes < 1024)
        return units_format("%" PRIu64 " B", bytes);
    double value = (double)bytes / 1024;
    size_t unit = 0;
    for (; value >= 1023.5; unit++)
        value /= 1024;
    return three_digits(value, names[unit]);
}

struct units_text units_size_change(int64_t bytes)
{
    if (bytes < 0)
        return units_format("-%s", units_size(-(uint64_t)bytes).text);
    return units_format("%s%s", bytes ? "+" : "", units_size((uint64_t)bytes).text);
}

struct units_text units_duration(uint64_t nanoseconds)
{
    if (nanoseconds >= DAY)
        return units_format("%" PRIu64 "d %02" PRIu64 "h", nanoseconds / DAY, nanoseconds % DAY / HOUR);
    if (nanoseconds >= HOUR)
        return units_format("%" PRIu64 "h %02" PRIu64 "m", nanoseconds / HOUR, nanoseconds % HOUR / MINUTE);
    if (nanoseconds >= MINUTE)
        return units_format("%" PRIu64 "m %02" PRIu64 "s", nanoseconds / MINUTE, nanoseconds % MINUTE / SECOND);
    if (nanoseconds >= SECOND)
        return three_digits((double)nanoseconds / SECOND, "s");
    if (nanoseconds >= MILLISECOND || nanoseconds == 0)
        return units_format("%" PRIu64 " ms", nanoseconds / MILLISECOND);
    if (nanoseconds >= MICROSECOND)
        return units_format("%" PRIu64 " us", nanoseconds / MICROSECOND);
    return units_format("%" PRIu64 " ns", nanoseconds);
}

struct units_text units_count(uint64_t count)
{
    struct units_text digits = units_format("%" PRIu64, count), result = {0};
    size_t length = strlen(digits.text);
    char *next = result.text;
    for (size_t i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits.text[i];
    }
    return result;
}
