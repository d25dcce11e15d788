#include "attach/trace/parser.h"

#include <stdlib.h>

static uint32_t *find_site(struct reader *reader, const struct site *site)
{
    while (reader->first_sites.count <= site->stack)
        ARRAY_PUSH(&reader->first_sites, NO_SITE);
    uint32_t *first = &reader->first_sites.items[site->stack], number;
    if (!site->is_mapping && (*first == NO_SITE || reader->trace.sites.items[*first].thread == site->thread))
        return first;
    uint64_t key = (uint64_t)site->stack << 32 | site->thread;
    if (site->is_mapping)
        key = hash_combine(hash_combine(0, key), (uint64_t)site->protection << 32 | site->map_flags);
    if (index_add(&reader->site_index, key, &number))
        ARRAY_PUSH(&reader->later_sites, NO_SITE);
    return &reader->later_sites.items[number];
}

bool reader_add_site(struct reader *reader, uint32_t node, struct site site, uint32_t *number)
{
    if (!catalog_add_stack(reader->trace.catalog, node, &site.stack))
        return error_set(reader->error, "the stack is deeper than %d frames", CATALOG_MAX_DEPTH);
    uint32_t *known = find_site(reader, &site);
    if (*known == NO_SITE) {
        *known = (uint32_t)reader->trace.sites.count;
        ARRAY_PUSH(&reader->trace.sites, site);
        reader->sink.add_site(reader->sink.context, &site);
        reader->cost += 128;
    }
    *number = *known;
    return true;
}

void reader_add_build_id(struct reader *reader, uint32_t module, const char *build_id)
{
    struct catalog *catalog = reader->trace.catalog;
    if (*build_id)
        ARRAY_PUSH(&catalog->modules, (struct catalog_module){module, catalog_add_string(catalog, build_id)});
}

bool reader_reject_total(struct reader *reader)
{
    reader->has_wrong_total = true;
    return error_set(reader->error, "it frees more than was allocated, or makes a total impossibly large");
}

bool reader_apply(struct reader *reader, const struct trace_event *events, size_t count)
{
    size_t left = count - reader->sink.apply(reader->sink.context, events, count);
    if (left == 0)
        return true;
    reader->line_number -= left - 1;
    return reader_reject_total(reader);
}

bool reader_reject_as_bomb(struct reader *reader)
{
    return error_set(reader->error, "it expands far more than any real trace does");
}

bool reader_reject_as_foreign(struct reader *reader)
{
    error_set(reader->error, "this is not a trace: it does not begin with a 'v' line");
    return error_set_remedy(reader->error, "give a trace from heapattach or heaptrack: UTF-8 text, gzip or zstd");
}
