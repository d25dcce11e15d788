#include "tests/fuzz/read_back.h"

#include "attach/analysis/analysis.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void read_back(int fd)
{
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    char *text = xcalloc(1, size);
    struct catalog catalog;
    struct error error;
    catalog_init(&catalog);
    struct analysis *analysis = analysis_create(&catalog, &(struct analysis_options){0});
    struct reader *reader = analysis_reader(analysis);
    if (pread(fd, text, size, 0) != (ssize_t)size)
        abort();
    if (!reader_feed(reader, text, size, &error) || !reader_finish(reader, false, &error)) {
        fprintf(stderr, "%.*s%s\n", (int)size, text, error.message);
        abort();
    }
    analysis_destroy(analysis);
    catalog_deinit(&catalog);
    free(text);
}
