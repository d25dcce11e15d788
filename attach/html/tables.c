#include "attach/html/tables.h"

#include "attach/base/text.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_STRING = 1000 };

void table_text_init(struct table_text *table)
{
    *table = (struct table_text){0};
    table->stream = xchecked(open_memstream(&table->text, &table->size));
}

size_t table_text_size(const struct table_text *table)
{
    return (size_t)ftell(table->stream);
}

FILE *table_text_next(struct table_text *table)
{
    fputs(table_text_size(table) ? "," : "", table->stream);
    return table->stream;
}

void table_text_finish(struct table_text *table, const char *key, FILE *out)
{
    fclose(table->stream);
    if (out)
        fprintf(out, "\"%s\":[%s],\n", key, table->text);
    free(table->text);
    index_deinit(&table->index);
}

void tables_init(struct tables *tables, struct naming *naming)
{
    tables->naming = naming;
    table_text_init(&tables->strings);
    table_text_init(&tables->frames);
    table_text_init(&tables->nodes);
}

void tables_finish(struct tables *tables, FILE *out)
{
    table_text_finish(&tables->strings, "strings", out);
    table_text_finish(&tables->frames, "frames", out);
    table_text_finish(&tables->nodes, "nodes", out);
}

size_t tables_size(const struct tables *tables)
{
    return table_text_size(&tables->strings) + table_text_size(&tables->frames) + table_text_size(&tables->nodes);
}

/* NULL becomes the empty string. "<" is escaped already here, so that the size counted is the size in the page. */
static uint32_t add_string(struct tables *tables, const char *text)
{
    uint32_t number;
    text = text ? text : "";
    if (!index_add(&tables->strings.index, key_of_text(text), &number))
        return number;
    char *cut = xasprintf("%.*s%s", LONGEST_STRING, text, strlen(text) > LONGEST_STRING ? "..." : "");
    char *printable = text_printable(cut);
    FILE *out = table_text_next(&tables->strings);
    fputc('"', out);
    for (const char *at = printable; *at; at++)
        if (strchr("\"\\<", *at))
            fprintf(out, "\\u%04x", *at);
        else
            fputc(*at, out);
    fputc('"', out);
    free(printable);
    free(cut);
    return number;
}

/* Five numbers: the short name, the whole one, the file, the module, and the line. */
static uint32_t add_frame(struct tables *tables, const struct trace_frame *frame)
{
    const struct catalog *catalog = tables->naming->catalog;
    uint32_t number;
    if (!index_add(&tables->frames.index, frame_key(frame), &number))
        return number;
    char *name = naming_describe(tables->naming, frame);
    const char *texts[] = {name, catalog_string(catalog, frame->function), catalog_string(catalog, frame->file),
                           catalog_string(catalog, frame->module)};
    FILE *out = table_text_next(&tables->frames);
    for (size_t i = 0; i < LENGTH_OF(texts); i++)
        fprintf(out, "%u,", add_string(tables, texts[i]));
    fprintf(out, "%u", frame->line);
    free(name);
    return number;
}

/* A node is two numbers: its frame, and how many nodes back its caller's is, or 0. */
long tables_add_stack(struct tables *tables, const uint32_t *frames, size_t count)
{
    long parent = -1;
    while (count-- > 0) {
        uint32_t frame = add_frame(tables, &tables->naming->catalog->frames.items[frames[count]]), node;
        if (index_add(&tables->nodes.index, (uint64_t)(parent + 1) << 32 | frame, &node))
            fprintf(table_text_next(&tables->nodes), "%u,%ld", frame, parent < 0 ? 0 : node - parent);
        parent = node;
    }
    return parent;
}
