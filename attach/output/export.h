/* The formats of other tools. */
#pragma once

#include "attach/output/view.h"

/* Tells an export from a recording, which is not replaced without --force. */
#define HEAPTRACK_EXPORT_COMMENT "\n# exported by heapattach\n"

struct export_format {
    const char *name;
    bool needs_raw, is_gzipped;
    /* Only for formats that hold events: the observer writes them while the traces are read. */
    bool (*start)(const struct view *view, struct observer *observer, struct error *error);
    /* Writes the rest and releases the observer's context. With no result, it only releases. */
    bool (*finish)(void *context, const struct view *view, const struct result *result, struct error *error);
};

extern const struct export_format pprof_format, folded_format, massif_format, heaptrack_format, sysprof_format,
    events_format;
