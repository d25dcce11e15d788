/* What a recorder has to say to a command: the text for its two streams, and how things went. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Worse ones are higher. */
enum reply_result { RESULT_DONE, RESULT_INCOMPLETE, RESULT_FAILED };

/* It must not move once it is in use. */
struct reply {
    enum reply_result result;
    FILE *output, *remarks;
    char *output_text, *remarks_text;
    size_t output_size, remarks_size;
};

void reply_init(struct reply *reply);
void reply_deinit(struct reply *reply);

void reply_worsen(struct reply *reply, enum reply_result result);
void reply_append(struct reply *reply, const struct reply *more);

/* Makes the two texts current. */
void reply_flush(const struct reply *reply);

bool reply_write(const struct reply *reply, int fd);

/* Appends all that the descriptor gives until its end. Fails if that is no whole reply. */
bool reply_read(struct reply *reply, int fd);
