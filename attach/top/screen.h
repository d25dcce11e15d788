/* What the live view shows, and the drawing of it. */
#pragma once

#include "attach/top/watch.h"

enum { ENTRY_SIZE = 200 };

enum prompt { PROMPT_NONE, PROMPT_FILTER, PROMPT_MARK };

struct screen {
    struct watch watch;
    bool has_joined, is_paused, is_over;

    struct query query;
    line_list lines;
    struct line sum;
    size_t selected; /* A site. */
    size_t scroll;   /* The first row in view. Drawing keeps it within bounds. */

    enum prompt prompt;
    char filter[ENTRY_SIZE], label[ENTRY_SIZE];
    const char *notice; /* Stands in for the list of keys until the next one. */
};

/* After ncurses has been started. */
void screen_set_up(bool color);

void screen_draw(struct screen *screen);
