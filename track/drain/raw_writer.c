#include "track/drain/raw_writer.h"

#include "track/channel/control.h"
#include "track/format/trace_lines.h"

ALWAYS_INLINE char *put_circumstances(struct raw_writer *writer, char *out, const struct event *event)
{
    /* A thread can be preempted between stamping an event and publishing it. Time must not run backwards for that. */
    int64_t delay = stamp_clock_convert(writer->clock, event->stamp) - writer->time;
    delay = delay < 0 ? 0 : delay;
    writer->time += delay;
    out = put_field(put_field(out, (uint64_t)delay), event->call);
    if (writer->tids[event->slot] != writer->tid || event->cpu != writer->cpu) {
        writer->tid = writer->tids[event->slot];
        writer->cpu = event->cpu;
        out = put_field(put_field(out, writer->tid), writer->cpu);
    }
    *out++ = '\n';
    return out;
}

static void write_events(struct sink *sink, const struct event *events, size_t count)
{
    struct raw_writer *writer = (struct raw_writer *)sink;
    char *out = fd_writer_reserve(writer->out, count * MAX_SHORT_LINE / 2 + MAX_SHORT_LINE);
    for (const struct event *event = events; event < events + count; event++) {
        if (event->type == EVENT_ALLOCATE) {
            *out++ = TAG_ALLOCATION[0];
            out = put_field(put_field(put_field(out, event->size), event->node), event->address);
            writer->allocations++;
            writer->allocated_bytes += event->size;
        } else if (event->type == EVENT_FREE) {
            *out++ = TAG_FREE[0];
            out = put_field(out, event->address);
        } else if (event->type == EVENT_MAP) {
            out = put_field(put_field(put_field(stpcpy(out, TAG_MAPPING), event->size), event->node), event->address);
            out = put_field(put_field(out, event->protection), event->flags);
        } else {
            out = put_field(put_field(stpcpy(out, TAG_UNMAPPING), event->size), event->address);
        }
        out = put_circumstances(writer, out, event);
    }
    writer->out->cursor = out;
}

static void write_module(struct fd_writer *out, const struct module *module)
{
    /* No reader could open our own library, and heaptrack's would complain. */
    if (strcmp(module->path, "/memfd:" LIBRARY_MEMFD_NAME) != 0)
        trace_write_module(out, module);
}

/* The format can forget all modules, but not one. Listing all the others again for each plugin that replaces another
 * would fill the trace, so each is listed again only before the next node that lies in it. */
static void write_modules(struct sink *sink, const struct module *modules, size_t count, bool replaces)
{
    struct raw_writer *writer = (struct raw_writer *)sink;
    writer->modules = modules;
    writer->module_count = count;
    if (replaces) {
        trace_write_string(writer->out, TAG_MODULE, MODULE_NAME_FORGET_ALL);
        writer->unlisted_count = count - 1 < MAX_MODULES ? count - 1 : MAX_MODULES;
        writer->latest_module = 0;
        for (size_t i = 0; i < MAX_MODULES; i++)
            writer->is_unlisted[i] = i < writer->unlisted_count;
    }
    for (size_t i = replaces ? writer->unlisted_count : count - 1; i < count; i++)
        write_module(writer->out, &modules[i]);
}

static bool module_holds(const struct module *module, uint64_t ip)
{
    return module->layout.start <= ip && ip < module->layout.end;
}

static void list_module_at(struct raw_writer *writer, uint64_t ip)
{
    size_t i = writer->latest_module;
    if (!module_holds(&writer->modules[i], ip))
        for (i = 0; i < writer->module_count && !module_holds(&writer->modules[i], ip);)
            i++;
    if (i == writer->module_count)
        return;
    writer->latest_module = i;
    if (i < MAX_MODULES && writer->is_unlisted[i]) {
        writer->is_unlisted[i] = false;
        writer->unlisted_count--;
        write_module(writer->out, &writer->modules[i]);
    }
}

static void write_node(struct sink *sink, uint64_t ip, uint32_t parent)
{
    struct raw_writer *writer = (struct raw_writer *)sink;
    if (writer->unlisted_count)
        list_module_at(writer, ip);
    trace_write_node(writer->out, ip, parent);
}

static void write_thread(struct sink *sink, uint16_t slot, uint32_t tid, const char *name)
{
    struct raw_writer *writer = (struct raw_writer *)sink;
    writer->tids[slot] = tid;
    trace_write_thread_name(writer->out, tid, name);
}

static void end_tick(struct sink *sink)
{
    (void)sink;
}

void raw_writer_init(struct raw_writer *writer, struct fd_writer *out, const struct stamp_clock *clock,
                     const char *executable)
{
    writer->sink = (struct sink){write_events, write_node, write_modules, write_thread, end_tick};
    writer->out = out;
    writer->clock = clock;
    writer->cpu = UINT32_MAX;
    trace_write_string(out, TAG_EXECUTABLE, executable);
    trace_write_number(out, TAG_CLOCK, clock->start_ns);
}
