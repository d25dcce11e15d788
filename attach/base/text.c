#include "attach/base/text.h"

#include "attach/base/memory.h"
#include "track/base/utf8.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool is_printable(uint32_t character)
{
    bool moves_text = (character >= 0x2028 && character <= 0x202e) || (character >= 0x2066 && character <= 0x2069);
    return !utf8_is_control(character) && !moves_text;
}

static char *text_escape(const char *text, bool keep_unprintable)
{
    const size_t escape_length = strlen("\\xNN");
    char *result = xreallocarray(NULL, strlen(text) + 1, escape_length);
    char *end = result;
    while (*text) {
        uint32_t character;
        size_t length = utf8_decode(text, &character);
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

void note_append(char **note, const char *clause)
{
    enum { ROOM_FOR_MORE = 1000 };
    static const char ending[] = ". There are more such gaps";
    char *earlier = *note;
    if (earlier && strlen(earlier) >= ROOM_FOR_MORE && strstr(earlier, ending))
        return;
    *note = !earlier                           ? xstrdup(clause)
            : strlen(earlier) >= ROOM_FOR_MORE ? xasprintf("%s%s", earlier, ending)
                                               : xasprintf("%s. Also, %s", earlier, clause);
    free(earlier);
}
