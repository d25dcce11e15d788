/* Takes the fields of a line, at the reader's cursor. */
#pragma once

#include "attach/trace/parser.h"

/* A digit's value plus one, or 0. */
extern const uint8_t hex_values[256];

/* Takes the next field if it is a number. */
static inline bool scan_number(const char **cursor, uint64_t *number)
{
    const char *at = *cursor;
    if (*at++ != ' ' || !hex_values[(uint8_t)*at])
        return false;
    uint64_t value = 0;
    for (unsigned digit; (digit = hex_values[(uint8_t)*at]); at++)
        value = value << 4 | (digit - 1);
    if (at - *cursor > 17 || (uint8_t)*at > ' ')
        return false;
    *cursor = at;
    *number = value;
    return true;
}

/* These set the reader's error when they fail. `what` names the field for it. */
bool field_number(struct reader *reader, const char *what, uint64_t most, uint64_t *number);
bool field_optional_number(struct reader *reader, const char *what, uint64_t most, uint64_t *number);
bool field_reference(struct reader *reader, const char *what, size_t defined, uint32_t *number);
bool field_node(struct reader *reader, uint32_t *node);
bool field_is_next(const struct reader *reader);

/* The texts are decoded, and valid until the next one is taken. */
const char *field_word(struct reader *reader);
const char *field_text(struct reader *reader);
const char *field_string(struct reader *reader, bool is_last); /* NULL on error. */
