/* A Sysprof capture of a raw trace's events. Sysprof names the addresses itself, from the modules' files. */
#include "attach/output/export.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sysprof-capture.h>

enum { MAX_ADDRESSES = 4096, BUFFER_SIZE = 1 << 20 };

struct sysprof_writer {
    FILE *spool; /* The library goes back to rewrite its header, which a pipe would not allow. */
    SysprofCaptureWriter *capture;
    bool has_failed, has_process;
    size_t segments; /* Of the present trace, written so far. */
    SysprofCaptureAddress addresses[MAX_ADDRESSES];
};

static void begin_trace(void *context)
{
    struct sysprof_writer *writer = context;
    writer->has_process = false;
    writer->segments = 0;
}

static void describe_process(struct sysprof_writer *writer, const struct trace *trace, int64_t time)
{
    const char *command = catalog_string(trace->catalog, trace->facts.command);
    int32_t pid = (int32_t)trace->facts.pid;
    if (!writer->has_process)
        writer->has_failed |=
            !sysprof_capture_writer_add_process(writer->capture, time, -1, pid, command ? command : "");
    writer->has_process = true;
    for (; writer->segments < trace->segments.count; writer->segments++) {
        const struct segment *segment = &trace->segments.items[writer->segments];
        writer->has_failed |=
            !sysprof_capture_writer_add_map(writer->capture, time, -1, pid, segment->start, segment->end,
                                            segment->offset, 0, catalog_string(trace->catalog, segment->path));
    }
}

static void write_event(void *context, const struct trace *trace, const struct raw_event *event)
{
    struct sysprof_writer *writer = context;
    const struct catalog *catalog = trace->catalog;
    int64_t time = (int64_t)(trace->facts.start_monotonic_ns + event->time_ns);
    describe_process(writer, trace, time);
    unsigned count = 0;
    for (uint32_t node = event->is_release ? 0 : event->node; node && count < MAX_ADDRESSES;
         node = catalog->nodes.items[node].parent)
        writer->addresses[count++] = catalog->addresses.items[catalog->nodes.items[node].address].ip;
    /* Size 0 means a free to Sysprof, so malloc(0) becomes one byte. */
    int64_t size = event->is_release ? 0 : MAX((int64_t)event->size, 1);
    writer->has_failed |= !sysprof_capture_writer_add_allocation_copy(writer->capture, time, event->cpu,
                                                                      (int32_t)trace->facts.pid, (int32_t)event->tid,
                                                                      event->address, size, writer->addresses, count);
}

static bool start(const struct view *view, struct observer *observer, struct error *error)
{
    (void)view;
    FILE *spool = tmpfile();
    int fd = spool ? fcntl(fileno(spool), F_DUPFD_CLOEXEC, 0) : -1;
    if (fd < 0) {
        error_set(error, "cannot create a temporary file: %m");
        if (spool)
            fclose(spool);
        return false;
    }
    struct sysprof_writer *writer = xcalloc(1, sizeof *writer);
    writer->spool = spool;
    writer->capture = xchecked(sysprof_capture_writer_new_from_fd(fd, BUFFER_SIZE));
    *observer = (struct observer){.context = writer, .begin = begin_trace, .raw_event = write_event};
    return true;
}

static int64_t time_at(const struct recording *recording, uint64_t ms)
{
    return (int64_t)(recording->facts.start_monotonic_ns + ms * 1000000);
}

static bool write_end(struct sysprof_writer *writer, const struct result *result, FILE *out)
{
    int64_t first = INT64_MAX, last = 0;
    for (size_t i = 0; i < result->recordings.count; i++) {
        const struct recording *recording = &result->recordings.items[i];
        first = MIN(first, time_at(recording, recording->window.start_ms));
        last = MAX(last, time_at(recording, recording->window.end_ms + FIRST_BUCKET_MS));
        for (size_t j = 0; j < recording->marks.count; j++) {
            const struct mark *mark = &recording->marks.items[j];
            writer->has_failed |= !sysprof_capture_writer_add_mark(
                writer->capture, time_at(recording, mark->ms), -1, (int32_t)recording->facts.pid, 0, "heapattach",
                "mark", catalog_string(result->catalog, mark->label));
        }
    }
    /* Flushing stamps the header with the present time, so the recorded range is set after it. */
    if (writer->has_failed || !sysprof_capture_writer_flush(writer->capture) ||
        !_sysprof_capture_writer_set_time_range(writer->capture, first, last))
        return false;
    char buffer[64 * 1024];
    rewind(writer->spool);
    for (size_t size; (size = fread(buffer, 1, sizeof buffer, writer->spool)) > 0;)
        fwrite(buffer, 1, size, out);
    return !ferror(writer->spool);
}

static bool finish(void *context, const struct view *view, const struct result *result, struct error *error)
{
    struct sysprof_writer *writer = context;
    bool ok = !result || write_end(writer, result, view->out) || error_set(error, "cannot write a temporary file: %m");
    sysprof_capture_writer_unref(writer->capture);
    fclose(writer->spool);
    free(writer);
    return ok;
}

const struct export_format sysprof_format = {.name = "sysprof", .needs_raw = true, .start = start, .finish = finish};
