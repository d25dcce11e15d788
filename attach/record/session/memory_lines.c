#include "attach/record/session/memory_lines.h"

#include "attach/base/clock.h"
#include "attach/process/descendants.h"
#include "attach/process/maps.h"
#include "track/channel/control.h"

#include <fcntl.h>
#include <sys/param.h>

#define POLL_INTERVAL (10 * MILLISECOND)
#define LONGEST_AT_EXIT (10 * MILLISECOND) /* To read the free lists, while the process waits in exit(). */

enum { TIME_BETWEEN_LOOKS = 1000 }; /* In lengths of a look at the maps, of which there can be very many. */

void memory_lines_init(struct memory_lines *lines, const struct process *process, _Atomic size_t *large_children)
{
    *lines = (struct memory_lines){.process = process,
                                   .free_lists = free_lists_create(process),
                                   .large_children = large_children,
                                   .shared_bytes = UINT64_MAX};
    child_growth_init(&lines->children, process, !large_children);
}

void memory_lines_deinit(struct memory_lines *lines)
{
    child_growth_deinit(&lines->children);
    free_lists_destroy(lines->free_lists);
}

static void write_reading(struct memory_lines *lines, const char *tag, enum memory_reading reading, uint64_t bytes)
{
    trace_write_number(&lines->drain->out, tag, bytes);
    if (lines->snapshots)
        snapshots_note_reading(lines->snapshots, reading, bytes);
}

static int open_entry(void *lines, const char *name)
{
    return process_open_entry(((struct memory_lines *)lines)->process, name, O_RDONLY);
}

void memory_lines_measure_start(struct memory_lines *lines, const struct channel *channel, bool since_birth)
{
    uint64_t growth = since_birth ? descendant_notable_growth(lines->process->pid) : 0;
    uint64_t now = memory_gauge_read(&(struct memory_gauge){.open_entry = open_entry, lines}, channel).anonymous;
    /* `growth` includes our own memory, and `now` does not. */
    lines->start_anonymous = now - MIN(growth, now - MIN(now, HELPER_COMMAND_BYTES));
}

void memory_lines_begin(struct memory_lines *lines, struct drain *drain, struct snapshots *snapshots)
{
    lines->drain = drain;
    lines->snapshots = snapshots;
    if (lines->start_anonymous)
        write_reading(lines, TAG_ANONYMOUS, READING_ANONYMOUS, lines->start_anonymous);
    if (lines->set_up_bytes)
        write_reading(lines, TAG_SET_UP_MEMORY, READING_SET_UP_MEMORY, lines->set_up_bytes);
}

static void write_children_bytes(struct memory_lines *lines, uint64_t bytes)
{
    if (bytes != lines->children_bytes)
        write_reading(lines, TAG_CHILD_GROWTH, READING_CHILDREN, bytes);
    lines->children_bytes = bytes;
}

static void write_children(struct memory_lines *lines, bool thorough)
{
    struct child_growth_reading reading = child_growth_read(&lines->children, thorough);
    if (lines->large_children) {
        *lines->large_children += reading.ended > 0;
        return;
    }
    write_children_bytes(lines, reading.living + reading.ended);
    write_children_bytes(lines, reading.living);
}

static bool is_shared_memory(const struct mapping *mapping)
{
    static const char *const prefixes[] = {"/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "[anon_shmem:"};
    bool has_prefix = false;
    for (size_t i = 0; i < LENGTH_OF(prefixes); i++)
        has_prefix |= strncmp(mapping->path, prefixes[i], strlen(prefixes[i])) == 0;
    return mapping->shared && has_prefix && strcmp(mapping->path, "/memfd:" CHANNEL_MEMFD_NAME) != 0;
}

/* Its size, not what is resident: a database touches the buffers that it has shared from the start bit by bit. */
static void write_shared_memory(struct memory_lines *lines)
{
    struct maps maps;
    struct error ignored;
    uint64_t start = clock_now(), bytes = 0;
    maps_init(&maps, lines->process, &ignored);
    for (size_t i = 0; i < maps.mappings.count; i++)
        if (is_shared_memory(&maps.mappings.items[i]) && maps.mappings.items[i].protection)
            bytes += maps.mappings.items[i].end - maps.mappings.items[i].start;
    if (maps.mappings.count && bytes != lines->shared_bytes)
        write_reading(lines, TAG_SHARED_MEMORY, READING_SHARED_MEMORY, lines->shared_bytes = bytes);
    maps_deinit(&maps);
    lines->next_look_at_maps = lines->drain->clock.elapsed_ns + MAX((clock_now() - start) * TIME_BETWEEN_LOOKS, SECOND);
}

void memory_lines_poll(struct memory_lines *lines)
{
    uint64_t now = lines->drain->clock.elapsed_ns;
    if (now < lines->next_poll)
        return;
    lines->next_poll = now + POLL_INTERVAL;
    write_children(lines, false);
    if (now >= lines->next_look_at_maps)
        write_shared_memory(lines);
}

/* New events would make the free lists differ from the trace, and must not be kept waiting either. */
static bool is_quiet(void *context)
{
    const struct memory_lines *lines = context;
    bool holds_up_exit = lines->drain->merge.channel->exiting && clock_now() - lines->edge_start > LONGEST_AT_EXIT;
    return !holds_up_exit && !merge_look(&lines->drain->merge);
}

void memory_lines_write_edge(struct memory_lines *lines)
{
    uint64_t bytes;
    write_children(lines, true);
    write_shared_memory(lines);
    lines->edge_start = clock_now();
    if (!lines->has_other_allocator && free_lists_measure(lines->free_lists, is_quiet, lines, &bytes))
        write_reading(lines, TAG_FREE_MEMORY, READING_FREE_MEMORY, bytes);
}
