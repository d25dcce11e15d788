/* The live view's loop and its keys. */
#include "attach/top/top.h"

#include "attach/base/clock.h"
#include "attach/top/screen.h"

#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <termcap.h>
#include <unistd.h>

enum { READ_INTERVAL_MS = 100, ESCAPE = 27, DELETE = 127, CONTROL_L = 12, CONTROL_U = 21 };

struct top {
    const struct top_options *options;
    struct screen screen;
    bool has_moved; /* Once the user has chosen a site, the selection follows it. Until then it stays at the top. */
    bool is_done;
    uint64_t next_update;
    uint64_t position, last_heard; /* How far the trace went, and when that was last news. */
};

static void list_lines(struct top *top, bool follows, uint64_t site)
{
    struct screen *screen = &top->screen;
    screen->sum = watch_list(&screen->watch, &screen->query, &screen->lines);
    screen->selected = 0;
    for (size_t i = 0; follows && i < screen->lines.count; i++)
        if (screen->lines.items[i].key == site)
            screen->selected = i;
}

static void list_from_top(struct top *top)
{
    top->has_moved = false;
    top->screen.scroll = 0;
    list_lines(top, false, 0);
}

static void update(struct top *top)
{
    struct screen *screen = &top->screen;
    uint64_t start = clock_now();
    bool follows = top->has_moved && screen->lines.count;
    watch_update(&screen->watch);
    list_lines(top, follows, follows ? screen->lines.items[screen->selected].key : 0);
    /* However many stacks there are, this takes no more than a tenth of a core. */
    top->next_update = start + MAX(SECOND / 2, 10 * (clock_now() - start));
}

/* A recorder writes at least once a second, and one that was killed leaves no last line. */
static bool is_abandoned(struct top *top)
{
    uint64_t now = clock_now(), position = input_position(top->options->input);
    if (position == top->position && now - top->last_heard < 2 * SECOND)
        return false;
    bool is_silent = position == top->position;
    top->position = position;
    top->last_heard = now;
    return is_silent && !top->options->is_recording(top->options->context);
}

static bool follow_trace(struct top *top, struct error *error)
{
    struct screen *screen = &top->screen;
    if (screen->is_over)
        return true;
    /* Asked before reading, so that the last of what a recorder wrote is not missed. */
    bool was_abandoned = is_abandoned(top);
    if (!watch_read(&screen->watch, error))
        return error_add_context(error, "cannot read the trace");
    if (screen->is_paused)
        return true;
    if (was_abandoned && !screen->watch.is_behind)
        watch_finish(&screen->watch);
    screen->is_over = !screen->watch.is_behind && watch_facts(&screen->watch)->end_reason != END_STILL_RECORDING;
    if (screen->is_over || clock_now() >= top->next_update)
        update(top);
    return true;
}

static void move_by(struct top *top, long rows)
{
    struct screen *screen = &top->screen;
    if (screen->query.has_site) {
        screen->scroll = (size_t)MAX((long)screen->scroll + rows, 0);
    } else {
        screen->selected = (size_t)MAX(MIN((long)screen->selected + rows, (long)screen->lines.count - 1), 0);
        top->has_moved = true;
    }
}

static void open_site(struct top *top)
{
    struct screen *screen = &top->screen;
    if (screen->query.has_site || screen->lines.count == 0)
        return;
    screen->query.has_site = true;
    screen->query.site = screen->lines.items[screen->selected].key;
    list_from_top(top);
}

static void go_back(struct top *top)
{
    struct screen *screen = &top->screen;
    if (!screen->query.has_site) {
        screen->filter[0] = '\0';
        list_from_top(top);
        return;
    }
    screen->query.has_site = false;
    screen->scroll = 0;
    top->has_moved = true;
    list_lines(top, true, screen->query.site);
}

static void sort_by(struct top *top, unsigned column)
{
    top->screen.query.order = column % COLUMN_COUNT;
    list_from_top(top);
}

static bool is_enter(int key)
{
    return key == '\n' || key == '\r' || key == KEY_ENTER;
}

/* Keys come as bytes, so a character of UTF-8 arrives in parts, but is erased whole. */
static void edit(char *text, int key)
{
    size_t length = strlen(text);
    if (key == ESCAPE || key == CONTROL_U) {
        length = 0;
    } else if (key == KEY_BACKSPACE || key == DELETE || key == '\b') {
        while (length > 0 && (text[--length] & 0xc0) == 0x80)
            continue;
    } else if (key >= ' ' && key <= UINT8_MAX && length + 1 < ENTRY_SIZE) {
        text[length++] = (char)key;
    }
    text[length] = '\0';
}

static void answer_prompt(struct top *top, int key)
{
    struct screen *screen = &top->screen;
    edit(screen->prompt == PROMPT_FILTER ? screen->filter : screen->label, key);
    if (screen->prompt == PROMPT_FILTER) {
        list_from_top(top);
    } else if (is_enter(key)) {
        if (!*screen->label)
            snprintf(screen->label, sizeof screen->label, "mark%zu",
                     reader_trace(analysis_reader(screen->watch.analysis))->marks.count + 1);
        if (!top->options->mark(top->options->context, screen->label))
            screen->notice = "No mark was set: the recording has ended.";
        else if (screen->is_paused)
            screen->notice = "The mark is set.";
        screen->label[0] = '\0';
    }
    if (is_enter(key) || key == ESCAPE)
        screen->prompt = PROMPT_NONE;
}

static void obey(struct top *top, int key)
{
    struct screen *screen = &top->screen;
    const long page = MAX(LINES - 7, 1);
    const struct {
        int key, letter;
        long rows;
    } moves[] = {{KEY_UP, 'k', -1},      {KEY_DOWN, 'j', 1},          {KEY_PPAGE, 'b', -page},
                 {KEY_NPAGE, 'f', page}, {KEY_HOME, 'g', -INT32_MAX}, {KEY_END, 'G', INT32_MAX}};
    for (size_t i = 0; i < LENGTH_OF(moves); i++)
        if (key == moves[i].key || key == moves[i].letter)
            move_by(top, moves[i].rows);
    if (key == 'q' || key == 'Q')
        top->is_done = true;
    else if (is_enter(key) || key == KEY_RIGHT)
        open_site(top);
    else if (key == ESCAPE || key == KEY_LEFT || key == KEY_BACKSPACE)
        go_back(top);
    else if (key == 's' || key == '>')
        sort_by(top, screen->query.order + 1);
    else if (key == 'S' || key == '<')
        sort_by(top, screen->query.order + COLUMN_COUNT - 1);
    else if (key >= '1' && key < '1' + COLUMN_COUNT)
        sort_by(top, (unsigned)(key - '1'));
    else if (key == 'p' || key == ' ')
        screen->is_paused = !screen->is_paused;
    else if (key == '/' || key == 'm')
        screen->prompt = key == '/' ? PROMPT_FILTER : PROMPT_MARK;
    else if (key == CONTROL_L)
        clearok(curscr, true);
}

static void take_keys(struct top *top)
{
    struct pollfd polled[] = {{STDIN_FILENO, POLLIN, 0}, {top->options->quit_fd, POLLIN, 0}};
    poll(polled, LENGTH_OF(polled), top->screen.watch.is_behind ? 0 : READ_INTERVAL_MS);
    top->is_done = polled[0].revents & ~POLLIN || polled[1].revents;
    for (int key; !top->is_done && (key = getch()) != ERR;) {
        if (key == KEY_RESIZE)
            continue;
        top->screen.notice = NULL;
        (top->screen.prompt ? answer_prompt : obey)(top, key);
    }
}

bool top_check_terminal(struct error *error)
{
    const char *name = getenv("TERM");
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        error_set(error, "top needs a terminal");
        return error_set_remedy(error, "use ssh -t or docker exec -it, or record with: heapattach -d 30s PID");
    }
    if (!name || tgetent(NULL, name) != 1 || !tgetstr("cm", NULL)) {
        error_set(error, "top cannot draw on a terminal of type '%s'", name ? name : "");
        return error_set_remedy(error, "set TERM to a type that this machine knows, such as xterm");
    }
    return true;
}

static void restore_terminal(void)
{
    if (!isendwin())
        endwin();
}

bool top_run(const struct top_options *options, struct error *error)
{
    setlocale(LC_CTYPE, "");
    if (!newterm(NULL, stdout, stdin))
        return error_set(error, "cannot set up the terminal");
    atexit(restore_terminal); /* Running out of memory exits. */
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(50);
    screen_set_up(options->color);

    struct top top = {.options = options, .last_heard = clock_now(), .screen = {.has_joined = options->has_joined}};
    top.screen.query.filter = top.screen.filter;
    watch_init(&top.screen.watch, options->input, options->symbols);
    bool ok = true;
    while (!top.is_done && (ok = follow_trace(&top, error))) {
        screen_draw(&top.screen);
        take_keys(&top);
    }
    restore_terminal();
    watch_deinit(&top.screen.watch);
    free(top.screen.lines.items);
    return ok;
}
