/* Changes words in an object that may be read-only, and leaves each page's protection as it was. */
#pragma once

#include "inject/objects.h"

/* Starts as {object}. At most one page is open at a time. */
struct word_writer {
    const struct linked_object *object;
    uintptr_t open_page;
    bool was_read_only;
};

/* Stores the value unless another thread has changed the word. Fails beside code, or if the page stays read-only. */
bool word_writer_replace(struct word_writer *writer, uintptr_t address, uintptr_t expected, uintptr_t value);
void word_writer_close(struct word_writer *writer);
