#include "attach/trace/fields.h"

#include <inttypes.h>
#include <string.h>

const uint8_t hex_values[256] = {
    ['0'] = 1,  2,  3,  4,  5,  6,  7, 8, 9, 10, //
    ['a'] = 11, 12, 13, 14, 15, 16,              //
    ['A'] = 11, 12, 13, 14, 15, 16,
};

static const char *line_end(const struct reader *reader)
{
    const char *end = rawmemchr(reader->at, '\n');
    while (end > reader->at && end[-1] == '\r')
        end--;
    return end;
}

bool field_is_next(const struct reader *reader)
{
    return reader->at[0] == ' ' && reader->at[strspn(reader->at, " \t\r")] != '\n';
}

bool field_number(struct reader *reader, const char *what, uint64_t most, uint64_t *number)
{
    if (!scan_number(&reader->at, number)) {
        if (!field_is_next(reader))
            return error_set(reader->error, "the %s is missing", what);
        return error_set(reader->error, "the %s is '%.40s', not a 64-bit hex number", what, field_word(reader));
    }
    return *number <= most || error_set(reader->error, "the %s %" PRIx64 " is too large", what, *number);
}

bool field_optional_number(struct reader *reader, const char *what, uint64_t most, uint64_t *number)
{
    return !field_is_next(reader) || field_number(reader, what, most, number);
}

bool field_reference(struct reader *reader, const char *what, size_t defined, uint32_t *number)
{
    uint64_t value;
    if (!field_number(reader, what, UINT64_MAX, &value))
        return false;
    *number = (uint32_t)value;
    return value < defined || error_set(reader->error, "no earlier line defines %s %" PRIx64, what, value);
}

bool field_node(struct reader *reader, uint32_t *node)
{
    if (!field_reference(reader, "stack node", reader->trace.catalog->nodes.count - reader->first_node, node))
        return false;
    if (*node)
        *node += reader->first_node;
    return true;
}

/* Decodes up to `end`, and moves the cursor there. A zero byte stays escaped. */
static const char *take_text(struct reader *reader, const char *end)
{
    reader->text.count = 0;
    for (const char *at = reader->at; at < end; at++) {
        char byte = *at;
        if (byte == '\\' && !reader->trace.facts.from_heaptrack && end - at > 3 && at[1] == 'x') {
            int high = hex_values[(uint8_t)at[2]] - 1, low = hex_values[(uint8_t)at[3]] - 1;
            if (high >= 0 && low >= 0 && high + low > 0) {
                byte = (char)(high << 4 | low);
                at += 3;
            }
        }
        if (byte)
            ARRAY_PUSH(&reader->text, byte);
        else
            for (const char *escape = "\\x00"; *escape; escape++)
                ARRAY_PUSH(&reader->text, *escape);
    }
    ARRAY_PUSH(&reader->text, '\0');
    reader->at = end;
    return reader->text.items;
}

const char *field_word(struct reader *reader)
{
    reader->at += *reader->at == ' ';
    return take_text(reader, reader->at + strcspn(reader->at, " \t\r\n"));
}

const char *field_text(struct reader *reader)
{
    reader->at += *reader->at == ' ';
    return take_text(reader, line_end(reader));
}

const char *field_string(struct reader *reader, bool is_last)
{
    if (reader->file_version < HEAPTRACK_FILE_VERSION)
        return is_last ? field_text(reader) : field_word(reader);
    uint64_t length = 0;
    if (!field_number(reader, "string length", UINT64_MAX, &length))
        return NULL;
    reader->at += *reader->at == ' ';
    if (length > (uint64_t)(line_end(reader) - reader->at)) {
        error_set(reader->error, "the string is shorter than its stated length %" PRIx64, length);
        return NULL;
    }
    return take_text(reader, reader->at + length);
}
