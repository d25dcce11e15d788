#include "attach/record/snapshots.h"

#include "attach/base/memory.h"
#include "attach/output/digest.h"

#include <errno.h>
#include <stdlib.h>

enum { TOP_LEAKS = 3 };

/* A summary of one tick. The scribe has the lines that go between its header and its stacks. */
struct snapshot {
    struct snapshots *owner;
    char *text;
    size_t header_size, size;
    char *path; /* For pprof; or else there is a stream. */
    FILE *stream;
    uint64_t peak_bytes;
    bool color;
};

static void report(void *context, const char *definitions, size_t size)
{
    struct snapshot *snapshot = context;
    struct digest *digest = digest_create();
    struct error error;
    bool ok =
        digest_feed(digest, snapshot->text, snapshot->header_size, &error) &&
        digest_feed(digest, definitions, size, &error) &&
        digest_feed(digest, snapshot->text + snapshot->header_size, snapshot->size - snapshot->header_size, &error);
    if (ok && snapshot->path)
        ok = digest_write_pprof(digest, snapshot->path, &error);
    else if (ok)
        digest_print_leaks(digest, snapshot->stream, snapshot->peak_bytes, TOP_LEAKS, snapshot->color);
    if (!ok && !snapshot->owner->failure)
        snapshot->owner->failure = xstrdup(error.message);
    snapshot->owner->is_writing = false;
    digest_destroy(digest);
    free(snapshot->text);
    free(snapshot->path);
    free(snapshot);
}

static int append(void *stream, const char *text, size_t size)
{
    return fwrite(text, 1, size, stream) == size ? 0 : ENOMEM;
}

static void take(struct snapshots *snapshots, struct snapshot request)
{
    struct snapshot *snapshot = xcalloc(1, sizeof *snapshot);
    *snapshot = request;
    snapshot->owner = snapshots;
    FILE *text = xchecked(open_memstream(&snapshot->text, &snapshot->size));
    struct fd_writer *out = xcalloc(1, sizeof *out);
    fd_writer_init(out, append, text);

    struct journal_subject subject = snapshots->journal->subject;
    subject.kind = TRACE_SUMMARY;
    journal_write_header(out, &subject, snapshots->journal->start_unix_ms);
    fd_writer_flush(out);
    snapshot->header_size = (size_t)ftell(text);
    trace_write_number(out, TAG_TICK, snapshots->journal->clock.elapsed_ns / NS_PER_MS);
    profile_writer_snapshot(snapshots->writer, out, !snapshot->path);
    fd_writer_flush(out);
    fclose(text);
    free(out);

    snapshots->is_writing = true;
    scribe_then(snapshots->scribe, report, snapshot);
}

void snapshots_write_pprof(struct snapshots *snapshots)
{
    if (!snapshots->is_writing)
        take(snapshots, (struct snapshot){.path = xasprintf("%s.%06u.pb.gz", snapshots->stem, ++snapshots->count)});
}

void snapshots_print_leaks(struct snapshots *snapshots, FILE *stream, bool color)
{
    uint64_t peak_bytes = profile_writer_totals(snapshots->writer).peak_bytes;
    take(snapshots, (struct snapshot){.stream = stream, .peak_bytes = peak_bytes, .color = color});
}
