/* pprof's heap profile. Protobuf messages merge when they are joined, so each part is written as a profile of its own
 * and none has to stay in memory. */
#include "attach/analysis/caveats.h"
#include "attach/base/clock.h"
#include "attach/base/text.h"
#include "attach/output/export.h"
#include "pprof.pb-c.h"

#include <stdlib.h>
#include <string.h>

struct pprof_writer {
    ProtobufCBuffer buffer; /* First, so that append() finds the writer. */
    FILE *out;
    const struct catalog *catalog;
    struct naming naming;
    struct index strings, mappings, functions, locations; /* Those written so far. */
    ARRAY(uint64_t) sample_locations;
};

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *data)
{
    fwrite_unlocked(data, 1, size, ((struct pprof_writer *)buffer)->out);
}

static void write_part(struct pprof_writer *writer, Pprof__Profile part)
{
    part.base.descriptor = &pprof__profile__descriptor;
    pprof__profile__pack_to_buffer(&part, &writer->buffer);
}

static int64_t write_string(struct pprof_writer *writer, const char *text)
{
    uint32_t number;
    if (index_add(&writer->strings, key_of_text(text ? text : ""), &number)) {
        char *printable = text_printable(text ? text : "");
        ProtobufCBinaryData data = {strlen(printable), (uint8_t *)printable};
        write_part(writer, (Pprof__Profile){.n_string_table = 1, .string_table = &data});
        free(printable);
    }
    return number;
}

static uint64_t write_mapping(struct pprof_writer *writer, uint32_t module)
{
    const struct catalog *catalog = writer->catalog;
    uint32_t number;
    if (index_add(&writer->mappings, module, &number)) {
        Pprof__Mapping mapping = PPROF__MAPPING__INIT, *list = &mapping;
        mapping.id = number + 1;
        mapping.filename = write_string(writer, catalog_string(catalog, module));
        for (size_t i = 0; i < catalog->modules.count; i++)
            if (catalog->modules.items[i].path == module)
                mapping.build_id = write_string(writer, catalog_string(catalog, catalog->modules.items[i].build_id));
        /* These keep pprof from looking for the binaries. */
        mapping.has_functions = mapping.has_filenames = mapping.has_line_numbers = mapping.has_inline_frames = true;
        write_part(writer, (Pprof__Profile){.n_mapping = 1, .mapping = &list});
    }
    return number + 1;
}

static uint64_t write_function(struct pprof_writer *writer, struct trace_frame frame)
{
    uint32_t number;
    frame.line = 0;
    if (index_add(&writer->functions, frame_key(&frame), &number)) {
        char *name = naming_describe(&writer->naming, &frame);
        Pprof__Function function = PPROF__FUNCTION__INIT, *list = &function;
        function.id = number + 1;
        function.name = function.system_name = write_string(writer, name);
        function.filename = write_string(writer, catalog_string(writer->catalog, frame.file));
        write_part(writer, (Pprof__Profile){.n_function = 1, .function = &list});
        free(name);
    }
    return number + 1;
}

static uint64_t write_location(struct pprof_writer *writer, const struct address *address)
{
    uint32_t number;
    if (!index_add(&writer->locations, address->key, &number))
        return number + 1;
    const struct trace_frame *frames = &writer->catalog->frames.items[address->first_frame];
    Pprof__Line *lines = xcalloc(address->frame_count, sizeof *lines);
    Pprof__Location location = PPROF__LOCATION__INIT, *list = &location;
    location.id = number + 1;
    location.mapping_id = write_mapping(writer, frames[0].module);
    location.address = frames[0].offset;
    location.line = xcalloc(address->frame_count, sizeof(Pprof__Line *));
    for (size_t i = 0; i < address->frame_count; i++) {
        pprof__line__init(&lines[i]);
        lines[i].function_id = write_function(writer, frames[i]);
        lines[i].line = frames[i].line;
        location.line[location.n_line++] = &lines[i];
    }
    write_part(writer, (Pprof__Profile){.n_location = 1, .location = &list});
    free(location.line);
    free(lines);
    return number + 1;
}

static const struct {
    enum metric metric;
    const char *type, *unit;
} sample_types[] = {
    {METRIC_ALLOCATIONS, "alloc_objects", "count"},
    {METRIC_BYTES, "alloc_space", "bytes"},
    {METRIC_LEAKED_ALLOCATIONS, "inuse_objects", "count"},
    {METRIC_LEAKED, "inuse_space", "bytes"},
    {METRIC_PEAK, "peak_space", "bytes"},
    {METRIC_GROWTH, "growth_space", "bytes"},
    {METRIC_TEMPORARY, "temporary_objects", "count"},
};

/* Collectors know a heap profile by these. Another type is added only when --by asks for it. */
enum { STANDARD_TYPES = 4 };

static void write_sample(struct pprof_writer *writer, const struct stack_entry *entry, const size_t *types,
                         size_t count)
{
    const struct catalog *catalog = writer->catalog;
    int64_t values[STANDARD_TYPES + 1];
    for (size_t i = 0; i < count; i++)
        values[i] = entry->figures.of[sample_types[types[i]].metric];
    writer->sample_locations.count = 0;
    for (uint32_t node = catalog->stacks.items[entry->stack]; node; node = catalog->nodes.items[node].parent)
        ARRAY_PUSH(&writer->sample_locations,
                   write_location(writer, &catalog->addresses.items[catalog->nodes.items[node].address]));
    Pprof__Sample sample = PPROF__SAMPLE__INIT, *list = &sample;
    sample.n_location_id = writer->sample_locations.count;
    sample.location_id = writer->sample_locations.items;
    sample.n_value = count;
    sample.value = values;
    write_part(writer, (Pprof__Profile){.n_sample = 1, .sample = &list});
}

static Pprof__ValueType value_type(struct pprof_writer *writer, const char *type, const char *unit)
{
    Pprof__ValueType value = PPROF__VALUE_TYPE__INIT;
    value.type = write_string(writer, type);
    value.unit = write_string(writer, unit);
    return value;
}

static void write_facts(struct pprof_writer *writer, const struct result *result, const char *default_type)
{
    const struct recording *first = &result->recordings.items[0];
    uint64_t start_ms = first->facts.start_unix_ms ? first->facts.start_unix_ms + first->window.start_ms : 0;
    Pprof__ValueType period_type = value_type(writer, "space", "bytes");
    write_part(writer, (Pprof__Profile){
                           .time_nanos = (int64_t)(start_ms * MILLISECOND),
                           .duration_nanos = (int64_t)((first->window.end_ms - first->window.start_ms) * MILLISECOND),
                           .period_type = &period_type,
                           .period = result->sample_interval ? (int64_t)result->sample_interval : 1,
                           .default_sample_type = write_string(writer, default_type),
                       });
    caveat_list caveats = {0};
    caveats_collect(&caveats, result, false);
    for (size_t i = 0; i < caveats.count; i++) {
        int64_t comment = write_string(writer, caveats.items[i].text);
        write_part(writer, (Pprof__Profile){.n_comment = 1, .comment = &comment});
    }
    caveats_deinit(&caveats);
}

/* pprof takes the first mapping for the program. */
static void write_program(struct pprof_writer *writer)
{
    const struct catalog *catalog = writer->catalog;
    for (size_t i = 0; i < catalog->frames.count; i++) {
        const char *function = catalog_string(catalog, catalog->frames.items[i].function);
        if (function && strcmp(function, "main") == 0) {
            write_mapping(writer, catalog->frames.items[i].module);
            return;
        }
    }
}

static bool finish(void *context, const struct view *view, const struct result *result, struct error *error)
{
    (void)context, (void)error;
    if (!result)
        return true;
    struct pprof_writer writer = {
        .buffer = {append}, .out = view->out, .catalog = result->catalog, .naming = {.catalog = result->catalog}};
    write_string(&writer, "");
    write_program(&writer);
    size_t types[STANDARD_TYPES + 1], count = 0;
    for (size_t i = 0; i < LENGTH_OF(sample_types); i++) {
        if (sample_types[i].metric == view->metric)
            write_facts(&writer, result, sample_types[i].type);
        else if (i >= STANDARD_TYPES)
            continue;
        Pprof__ValueType type = value_type(&writer, sample_types[i].type, sample_types[i].unit), *list = &type;
        write_part(&writer, (Pprof__Profile){.n_sample_type = 1, .sample_type = &list});
        types[count++] = i;
    }
    for (size_t i = 0; i < result->stacks.count; i++)
        write_sample(&writer, &result->stacks.items[i], types, count);

    naming_deinit(&writer.naming);
    index_deinit(&writer.strings);
    index_deinit(&writer.mappings);
    index_deinit(&writer.functions);
    index_deinit(&writer.locations);
    free(writer.sample_locations.items);
    return true;
}

const struct export_format pprof_format = {.name = "pprof", .is_gzipped = true, .finish = finish};
