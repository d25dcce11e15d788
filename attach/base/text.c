#include "attach/base/text.h"

#include "attach/base/memory.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

size_t text_decode(const char *text, uint32_t *character)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *character = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    size_t length = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t value = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    *character = value;
    bool is_surrogate = value >= 0xd800 && value <= 0xdfff;
    return value < smallest[length] || value > 0x10ffff || is_surrogate ? 0 : length;
}

static bool is_printable(uint32_t character)
{
    bool is_control = character < 0x20 || (character >= 0x7f && character < 0xa0);
    bool moves_text = (character >= 0x2028 && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
    return !is_control && !moves_text;
}

static char *text_escape(const char *text, bool keep_unprintable)
{
    const size_t escape_length = strlen("\\xNN");
    char *result = xreallocarray(NULL, strlen(text) + 1, escape_length);
    char *end = result;
    while (*text) {
        uint32_t character;
        size_t length = text_decode(text, &character);
        if (length && (keep_unprintable || is_printable(character))) {
            end = mempcpy(end, text, length);
            text += length;
        } else {
            end += snprintf(end, escape_length + 1, "\\x%02x", (unsigned char)*text++);
        }
    }
    *end++ = '\0';
    return xreallocarray(result, (size_t)(end - result), 1);
}

char *text_printable(const char *text)
{
    return text_escape(text, false);
}

char *text_valid_utf8(const char *text)
{
    return text_escape(text, true);
}

void text_print(FILE *stream, const char *text)
{
    char *printable = text_printable(text);
    fputs(printable, stream);
    free(printable);
}
