/* Sizes, durations and counts as people type and read them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* These return false for anything but one whole, unsigned value of at most INT64_MAX. */
bool units_parse_size(const char *text, uint64_t *bytes);       /* 512, 64k, 1.5M, 2GiB: powers of 1024 */
bool units_parse_time(const char *text, uint64_t *nanoseconds); /* 250ms, 30s, 5m, 2h, 1d; seconds by default */
bool units_parse_count(const char *text, uint64_t *count);      /* Decimal digits alone. */

/* Returned by value, so that printf("%s", units_size(bytes).text) needs no buffer. */
struct units_text {
    char text[32];
};

struct units_text units_size(uint64_t bytes);           /* 900 B, 1.50 KiB, 23.4 MiB, 512 GiB */
struct units_text units_size_change(int64_t bytes);     /* +1.50 KiB, -900 B, 0 B */
struct units_text units_duration(uint64_t nanoseconds); /* 250 ms, 1.52 s, 5m 03s, 2h 10m */
struct units_text units_count(uint64_t count);          /* 1,234,567 */
