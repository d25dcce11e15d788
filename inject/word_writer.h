/* Changes words in an object that may be read-only, and leaves each page's protection as it was. */
#pragma once

#include "inject/objects.h"

/* Starts as {object}. At most one page is open at a time. */
struct word_writer {
    const struct object *object;
    uintptr_t open_page;
    int protection; /* To restore, or 0 if the page was writable anyway. */
};

/* Stores the value unless another thread has changed the word. Fails if the page cannot be made writable. */
bool word_writer_replace(struct word_writer *writer, uintptr_t address, uintptr_t expected, uintptr_t value);
void word_writer_close(struct word_writer *writer);
