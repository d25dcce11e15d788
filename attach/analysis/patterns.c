#include "attach/analysis/patterns.h"

#include "attach/trace/input.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SUPPRESSION_FILE = 16 << 20 };

void pattern_set_add(struct pattern_set *set, const char *pattern)
{
    char *glob = xcalloc(strlen(pattern) * 2 + 3, 1), *end = glob;
    if (*pattern == '^')
        pattern++;
    else
        *end++ = '*';
    for (; *pattern && strcmp(pattern, "$") != 0; pattern++) {
        if (strchr("?[\\", *pattern))
            *end++ = '\\';
        *end++ = *pattern;
    }
    if (!*pattern)
        *end = '*';
    ARRAY_PUSH(&set->globs, glob);
    set->verdicts.count = 0;
}

void pattern_set_deinit(struct pattern_set *set)
{
    for (size_t i = 0; i < set->globs.count; i++)
        free(set->globs.items[i]);
    free(set->globs.items);
    free(set->verdicts.items);
    free(set->frames.items);
}

/* Returns the number of patterns when none matches. */
static size_t match_string(struct pattern_set *set, const struct catalog *catalog, uint32_t string)
{
    while (set->verdicts.count <= string)
        ARRAY_PUSH(&set->verdicts, 0);
    uint32_t *verdict = &set->verdicts.items[string];
    if (!*verdict) {
        size_t pattern = string ? 0 : set->globs.count;
        while (pattern < set->globs.count && fnmatch(set->globs.items[pattern], catalog_string(catalog, string), 0))
            pattern++;
        *verdict = (uint32_t)pattern + 1;
    }
    return *verdict - 1;
}

bool pattern_set_match(struct pattern_set *set, const struct catalog *catalog, uint32_t stack, size_t *pattern)
{
    if (set->globs.count == 0)
        return false;
    catalog_list_frames(catalog, stack, &set->frames);
    for (size_t i = 0; i < set->frames.count; i++) {
        const struct trace_frame *frame = &catalog->frames.items[set->frames.items[i]];
        const uint32_t strings[] = {frame->function, frame->file, frame->module};
        for (size_t j = 0; j < LENGTH_OF(strings); j++) {
            *pattern = match_string(set, catalog, strings[j]);
            if (*pattern < set->globs.count)
                return true;
        }
    }
    return false;
}

static char *trim(char *text)
{
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static bool parse_line(char *line, pattern_list *patterns, struct error *error)
{
    line = trim(line);
    if (!*line || *line == '#')
        return true;
    char *pattern = line;
    const char *type = trim(strsep(&pattern, ":"));
    /* Anchors with no text between them would hide every leak. */
    if (!pattern || strcasecmp(type, "leak") != 0 || !pattern[strspn(pattern, " \t^$")]) {
        error_set(error, "expected 'leak:PATTERN', not '%.60s%s%.60s'", type, pattern ? ":" : "",
                  pattern ? pattern : "");
        return error_set_remedy(error, "the format is LeakSanitizer's: one pattern a line, and # starts a comment");
    }
    ARRAY_PUSH(patterns, xstrdup(trim(pattern)));
    return true;
}

static bool read_all(struct input *input, FILE *copy, struct error *error)
{
    const char *piece;
    for (size_t size = 1; size > 0; fwrite(piece, 1, size, copy)) {
        if (!input_read(input, &piece, &size, error))
            return false;
        if (memchr(piece, '\0', size))
            return error_set(error, "it holds zero bytes, so it is not UTF-8 text");
        if (ftell(copy) > MAX_SUPPRESSION_FILE)
            return error_set(error, "it is larger than 16 MiB");
    }
    return !input_is_cut(input) || error_set(error, "it is cut off");
}

bool suppressions_load(const char *path, pattern_list *patterns, struct error *error)
{
    char *text = NULL;
    size_t size;
    FILE *copy = xchecked(open_memstream(&text, &size));
    struct input *input = input_open(path, error);
    bool ok = input && read_all(input, copy, error);
    input_close(input);
    fclose(copy);
    char *rest = text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    const char *newline = strchr(rest, '\n') ? "\n" : "\r";
    for (size_t number = 1; ok && rest; number++)
        ok = parse_line(strsep(&rest, newline), patterns, error) || error_add_context(error, "line %zu", number);
    free(text);
    return ok || error_add_context(error, "cannot read the suppressions in %s", path);
}
