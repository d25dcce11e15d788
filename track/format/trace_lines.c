#include "track/format/trace_lines.h"

#include <sys/sysinfo.h>

/* A space and 16 digits. After the last field, put_field() needs some more room. */
enum { FIELD_SIZE = 17, SPARE_SIZE = 8 };

void trace_write_header(struct fd_writer *out, const struct trace_header *header)
{
    struct sysinfo machine = {0};
    SYSCALL(SYS_sysinfo, &machine);
    fd_writer_line(out, TAG_VERSION " %x %x", (uint64_t)HEAPTRACK_VERSION, (uint64_t)HEAPTRACK_FILE_VERSION);
    fd_writer_line(out, TAG_HEADER " %x %s", (uint64_t)TRACE_FORMAT_VERSION, trace_kind_names[header->kind]);
    fd_writer_line(out, TAG_PROCESS " %x %x %t", header->pid, header->start_unix_ms, header->name);
    trace_write_text(out, TAG_COMMAND, header->command_line);
    fd_writer_line(out, TAG_MACHINE " %x %x", (uint64_t)PAGE_BYTES,
                   (uint64_t)machine.totalram * machine.mem_unit / PAGE_BYTES);
    if (header->attached)
        trace_write_tag(out, TAG_ATTACHED);
    if (header->sample_interval)
        trace_write_number(out, TAG_SAMPLING, header->sample_interval);
}

void trace_write_tag(struct fd_writer *out, const char *tag)
{
    fd_writer_line(out, "%s", tag);
}

void trace_write_number(struct fd_writer *out, const char *tag, uint64_t number)
{
    fd_writer_line(out, "%s %x", tag, number);
}

void trace_write_text(struct fd_writer *out, const char *tag, const char *text)
{
    fd_writer_line(out, "%s %t", tag, text);
}

void trace_write_string(struct fd_writer *out, const char *tag, const char *text)
{
    fd_writer_line(out, "%s %S", tag, text);
}

void trace_write_warning(struct fd_writer *out, enum warning_topic topic, const char *text)
{
    fd_writer_line(out, TAG_WARNING " %s %t", warning_topic_names[topic], text);
}

void trace_write_end(struct fd_writer *out, enum end_reason reason, const char *cause)
{
    fd_writer_line(out, cause ? TAG_END " %s %t" : TAG_END " %s",
                   end_reason_names[reason == END_STILL_RECORDING ? END_CUT : reason], cause);
}

void trace_write_node(struct fd_writer *out, uint64_t frame, uint64_t parent)
{
    char *end = fd_writer_reserve(out, MAX_SHORT_LINE);
    *end++ = TAG_NODE[0];
    end = put_field(put_field(end, frame), parent);
    *end++ = '\n';
    out->cursor = end;
}

void trace_write_module_place(struct fd_writer *out, uint64_t path, const struct module *module)
{
    fd_writer_line(out, module->build_id_size ? TAG_BUILD_ID " %x %x %b" : TAG_BUILD_ID " %x %x", path,
                   module->layout.bias, module->build_id, (size_t)module->build_id_size);
}

void trace_write_address(struct fd_writer *out, uint64_t ip, uint64_t module_path, const struct frame_fields *frames,
                         size_t count)
{
    char fields[MAX_FRAMES_PER_ADDRESS * 3 * FIELD_SIZE + SPARE_SIZE], *end = fields;
    for (size_t i = 0; i < count && i < MAX_FRAMES_PER_ADDRESS; i++) {
        end = put_field(end, frames[i].function);
        if (frames[i].file || count > 1)
            end = put_field(put_field(end, frames[i].file), frames[i].line);
    }
    *end = '\0';
    fd_writer_line(out, TAG_ADDRESS " %x %x%s", ip, module_path, fields);
}

void trace_write_kind(struct fd_writer *out, const struct kind_fields *kind, bool is_sampled)
{
    fd_writer_line(out, is_sampled ? TAG_KIND " %x %x %x %x %x" : TAG_KIND " %x %x %x", kind->bytes, kind->node,
                   kind->thread, kind->size, kind->count);
}

void trace_write_change(struct fd_writer *out, const struct change_fields *change, bool is_sampled)
{
    const uint64_t *variances = change->variances;
    fd_writer_line(
        out,
        is_sampled ? TAG_CHANGE " %x %x %x %x %x %x %x %x %x %x %x %x %x" : TAG_CHANGE " %x %x %x %x %x %x %x %x %x",
        change->node, change->thread, change->age, change->allocations, change->bytes, change->frees, change->freed,
        change->temporary, change->missed, variances[0], variances[1], variances[2], variances[3]);
}

void trace_write_mapping_change(struct fd_writer *out, const struct change_fields *change)
{
    fd_writer_line(out, TAG_MAPPING " %x %x %x %x %x %x %x %x %x", change->node, change->thread, change->age,
                   change->allocations, change->bytes, change->frees, change->freed, change->protection, change->flags);
}

void trace_write_module(struct fd_writer *out, const struct module *module)
{
    char segments[MODULE_MAX_SEGMENTS * 2 * FIELD_SIZE + SPARE_SIZE], *end = segments;
    for (size_t i = 0; i < module->layout.segment_count; i++)
        end = put_field(put_field(end, module->layout.segments[i].vaddr), module->layout.segments[i].size);
    *end = '\0';
    fd_writer_line(out, TAG_MODULE " %S %x%s", module->is_executable ? MODULE_NAME_EXECUTABLE : module->path,
                   module->layout.bias, segments);
    if (module->build_id_size)
        fd_writer_line(out, TAG_BUILD_ID " %b", module->build_id, (size_t)module->build_id_size);
}

void trace_write_thread_name(struct fd_writer *out, uint64_t tid, const char *name)
{
    fd_writer_line(out, TAG_THREAD " %x %t", tid, name);
}
