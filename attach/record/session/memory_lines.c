#include "attach/record/session/memory_lines.h"

#include "attach/base/clock.h"

#define POLL_INTERVAL (10 * MILLISECOND)

void memory_lines_init(struct memory_lines *lines, struct journal *journal, const struct process *process,
                       _Atomic size_t *large_children)
{
    *lines =
        (struct memory_lines){.journal = journal, .arenas = {.process = process}, .large_children = large_children};
    child_growth_init(&lines->children, process, !large_children);
}

void memory_lines_deinit(struct memory_lines *lines)
{
    child_growth_deinit(&lines->children);
}

static void write_reading(struct memory_lines *lines, const char *tag, enum memory_reading reading, uint64_t bytes)
{
    trace_write_number(&lines->journal->out, tag, bytes);
    if (lines->snapshots)
        snapshots_note_reading(lines->snapshots, reading, bytes);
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

void memory_lines_poll(struct memory_lines *lines)
{
    uint64_t now = lines->journal->clock.elapsed_ns;
    if (now < lines->next_poll)
        return;
    lines->next_poll = now + POLL_INTERVAL;
    write_children(lines, false);
}

/* New events would make the free lists differ from the trace, and must not be kept waiting either. */
static bool is_quiet(void *journal)
{
    return !merge_look(&((struct journal *)journal)->merge);
}

void memory_lines_write_edge(struct memory_lines *lines)
{
    uint64_t bytes;
    write_children(lines, true);
    if (glibc_arenas_measure_free(&lines->arenas, is_quiet, lines->journal, &bytes))
        write_reading(lines, TAG_FREE_MEMORY, READING_FREE_MEMORY, bytes);
}
