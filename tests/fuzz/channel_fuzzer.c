/*
 * Plays a target that writes anything into its channel. Whatever that is, each kind of trace must come out readable.
 * The first byte picks the kind. The rest is letters, each followed by the hex numbers that play() takes for it.
 */
#include "attach/base/memory.h"
#include "attach/write/profile_writer.h"
#include "tests/fuzz/read_back.h"
#include "track/drain/drain.h"
#include "track/drain/raw_writer.h"
#include "track/target/buffer.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { THREADS = 4 };

static void write_word(struct buffer *buffer, uint64_t word)
{
    uint64_t *out = buffer_reserve(buffer, 1);
    if (out) {
        *out = word;
        buffer_publish(buffer, out + 1);
    }
}

static uint64_t take_number(char **script)
{
    return strtoull(*script, script, 16);
}

static const char *play(char *script, struct drain *drain, struct channel *channel)
{
    struct buffer buffers[THREADS], *buffer = buffers;
    struct channel_writer writer = {.chunks.channel = channel};
    for (uint32_t slot = 0; slot < THREADS; slot++)
        if (!buffer_init(&buffers[slot], &writer, slot, &(struct channel_settings){.drop_when_full = true}))
            abort();
    const char *failure = NULL;
    while (*script && !failure) {
        char letter = *script++;
        uint64_t number = take_number(&script);
        if (letter == 'T') {
            buffer = &buffers[number % THREADS];
        } else if (letter == 'R') {
            write_word(buffer, record_word(number & 15, number >> 4 & 31, take_number(&script)));
        } else if (letter == 'W') {
            write_word(buffer, number);
        } else if (letter == 'N') {
            buffer_switch_chunk(buffer);
        } else if (letter == 'H') {
            buffer->slot->head = number;
        } else if (letter == 'X') {
            ((uint64_t *)&channel->magic)[number % PAGE_BYTES] = take_number(&script);
        } else if (letter == 'M') {
            drain_mark(drain, "mark");
        } else if (letter == 'S') {
            failure = drain_step(drain);
        }
    }
    const char *last_failure = drain_stop(drain);
    chunk_map_deinit(&writer.chunks);
    return failure ? failure : last_failure;
}

static int open_nothing(void *context, const char *name)
{
    (void)context, (void)name;
    return -1;
}

static void keep_path(void *context, struct module *module)
{
    (void)context, (void)module;
}

static const struct located_module *no_module(void *context, uint64_t address)
{
    (void)context, (void)address;
    return NULL;
}

static void record(char *script, enum trace_kind kind, uint64_t sample_interval, bool follows_slabs, int fd)
{
    int file = memfd_create("channel", 0);
    if (ftruncate(file, CHANNEL_FILE_SIZE) != 0)
        abort();
    struct channel *channel = xchecked(pages_map_file(file, sizeof *channel));
    close(file);
    channel->magic = CHANNEL_MAGIC;
    channel->state = CHANNEL_ON;
    channel->alive_flag = 1;
    channel->settings.follows_slabs = follows_slabs;
    struct trace_output *output = trace_output_create(&(struct trace_file){.path = "-", .fd = fd},
                                                      (struct trace_output_limits){UINT64_MAX, 1 << 20});
    struct drain *drain = xcalloc(1, sizeof *drain);
    fd_writer_init(&drain->out, trace_output_deliver, output);
    stamp_clock_init(&drain->clock);
    drain_begin(drain, &(struct drain_subject){kind, 1, "fuzz", "fuzz", true, sample_interval, open_nothing, keep_path,
                                               NULL, NULL, NULL});
    struct raw_writer *raw = xcalloc(1, sizeof *raw);
    struct profile_writer *profile = profile_writer_create(
        &drain->out, output, (struct profile_settings){kind == TRACE_SUMMARY, sample_interval, no_module, NULL});
    if (kind == TRACE_RAW)
        raw_writer_init(raw, &drain->out, &drain->clock, "/fuzz");
    if (!drain_connect(drain, channel, kind == TRACE_RAW ? &raw->sink : profile_writer_sink(profile)))
        abort();
    fd_writer_flush(&drain->out);

    const char *failure = play(script, drain, channel);
    drain_end(drain, failure ? END_CUT : END_DETACHED, failure);
    trace_output_finish(output);
    trace_output_destroy(output);
    profile_writer_destroy(profile);
    drain_deinit(drain);
    free(raw);
    free(drain);
    pages_unmap(channel, sizeof *channel);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    char *script = xchecked(strndup((const char *)data + 1, size - 1));
    int fd = memfd_create("trace", 0);
    record(script, data[0] % 3, data[0] & 4 ? 4096 : 0, data[0] & 8, fd);
    read_back(fd);
    close(fd);
    free(script);
    return 0;
}
