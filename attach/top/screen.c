#include "attach/top/screen.h"

#include "attach/base/text.h"
#include "attach/output/terminal.h"
#include "track/base/utf8.h"

#include <curses.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <wchar.h>

enum { FIGURE_WIDTH = 11, TREND_WIDTH = 11, LEAST_NAME_WIDTH = 24, NAME_WIDTH = 36, SPARKLINE_WIDTH = 32 };

static attr_t styles[STYLE_PLACE + 1];

void screen_set_up(bool color)
{
    static const short colors[LENGTH_OF(styles)] = {[STYLE_BAD] = COLOR_RED,
                                                    [STYLE_WARNING] = COLOR_YELLOW,
                                                    [STYLE_GOOD] = COLOR_GREEN,
                                                    [STYLE_PLACE] = COLOR_CYAN};
    styles[STYLE_BOLD] = styles[STYLE_BAD] = styles[STYLE_GOOD] = A_BOLD;
    styles[STYLE_DIM] = A_DIM;
    if (!color || start_color() == ERR || use_default_colors() == ERR)
        return;
    for (int style = STYLE_BAD; style <= STYLE_PLACE; style++)
        if (init_pair((short)style, colors[style], -1) == OK)
            styles[style] |= COLOR_PAIR(style);
}

/* Writes along one row, and drops what does not fit. */
struct pen {
    int y, x;
    bool is_bar; /* The row is in reverse video, and so without colours. */
};

__attribute__((format(printf, 3, 4))) static void put(struct pen *pen, enum style style, const char *format, ...)
{
    char raw[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    char *text = text_printable(raw);
    attrset((int)(pen->is_bar ? A_REVERSE | (styles[style] & A_BOLD) : styles[style]));
    for (const char *at = text; *at && pen->x < COLS;) {
        uint32_t character;
        at += utf8_decode(at, &character);
        wchar_t shown = wcwidth((wchar_t)character) < 0 ? L'?' : (wchar_t)character;
        if (pen->x + wcwidth(shown) <= COLS)
            mvaddnwstr(pen->y, pen->x, &shown, 1);
        pen->x += wcwidth(shown);
    }
    free(text);
}

static void pad_to(struct pen *pen, int x)
{
    put(pen, STYLE_PLAIN, "%*s", MAX(x - pen->x, 0), "");
}

static bool has_unicode(void)
{
    return wcwidth(L'█') == 1;
}

static void put_state(struct pen *pen, const struct screen *screen)
{
    static const char *const endings[] = {
        [END_DETACHED] = "detached",      [END_EXITED] = "the process exited",
        [END_DIED] = "the process died",  [END_EXEC] = "the process called exec",
        [END_LIMIT] = "ended at a limit", [END_CUT] = "the recording was cut off",
    };
    const struct watch *watch = &screen->watch;
    uint64_t position = input_position(watch->input), size = input_size(watch->input);
    if (screen->is_paused)
        put(pen, STYLE_WARNING, "paused");
    else if (screen->is_over)
        put(pen, STYLE_BAD, "%s", endings[watch_facts(watch)->end_reason]);
    else if (position < size)
        put(pen, STYLE_WARNING, "catching up, %" PRIu64 "%%", 100 * position / size);
    else
        put(pen, STYLE_GOOD, screen->has_joined ? "joined a recording" : "recording");
}

static void draw_title(const struct screen *screen, const struct recording *recording)
{
    const struct catalog *catalog = &screen->watch.catalog;
    struct pen pen = {0};
    if (recording->facts.name) {
        put(&pen, STYLE_BOLD, "%s", catalog_string(catalog, recording->facts.name));
        put(&pen, STYLE_PLAIN, " (%" PRIu64 ")  ", recording->facts.pid);
    }
    put_state(&pen, screen);
    put(&pen, STYLE_PLAIN, "  %s", terminal_time(recording->facts.duration_ms).text);
    if (recording->marks.count) {
        const struct mark *mark = &recording->marks.items[recording->marks.count - 1];
        put(&pen, STYLE_DIM, "  last mark ");
        put(&pen, STYLE_PLAIN, "%s", mark->label ? catalog_string(catalog, mark->label) : "");
        put(&pen, STYLE_DIM, " at %s", terminal_time(mark->ms).text);
    }
}

static void put_total(struct pen *pen, const char *label, int64_t bytes)
{
    put(pen, STYLE_DIM, "%s ", label);
    put(pen, STYLE_BOLD, "%s  ", units_size((uint64_t)bytes).text);
}

static void draw_totals(const struct result *result, const struct recording *recording)
{
    const struct timeline *timeline = &result->timeline;
    int64_t peak = result->totals.of[METRIC_PEAK];
    struct pen pen = {.y = 1};
    put_total(&pen, "Live", result->totals.of[METRIC_LIVE]);
    put_total(&pen, "Peak", peak);
    if (recording->window.end_resident)
        put_total(&pen, "RSS", recording->window.end_resident);
    size_t width = MIN(timeline->count, (size_t)MAX(MIN(COLS - pen.x, SPARKLINE_WIDTH), 0));
    for (size_t i = 1; i <= width && peak && has_unicode(); i++) {
        int64_t live = timeline->moments[i * timeline->count / width - 1].live;
        put(&pen, STYLE_PLACE, "%lc", (wint_t)(L'▁' + MIN(live, peak) * 7 / peak));
    }
}

/* Breaks the text between words, onto as many rows as it needs. Returns the next free one. */
static int draw_paragraph(int y, enum style style, const char *text)
{
    struct pen pen = {.y = y};
    for (int length; *text; text += length + (text[length] == ' ')) {
        length = (int)strcspn(text, " ");
        if (pen.x && pen.x + length > COLS)
            pen = (struct pen){.y = pen.y + 1};
        put(&pen, style, "%.*s ", length, text);
    }
    return pen.y + 1;
}

/* Returns the next free row. */
static int draw_caveats(const struct screen *screen, int y)
{
    /* A process that has been idle so far is no cause for a warning here. */
    struct result result = screen->watch.result;
    result.totals.of[METRIC_ALLOCATIONS] |= 1;

    caveat_list caveats = {0};
    caveats_collect(&caveats, &result, false);
    for (size_t i = 0; i < caveats.count; i++)
        y = draw_paragraph(y, caveats.items[i].is_grave ? STYLE_BAD : STYLE_WARNING, caveats.items[i].text);
    caveats_deinit(&caveats);
    return y;
}

/* A narrow terminal gives up columns to the names, but never the one that sorts. */
static bool is_shown(const struct screen *screen, enum column column)
{
    static const int needs[COLUMN_COUNT] = {
        [COLUMN_GROWTH] = 2, [COLUMN_ALLOCATIONS] = 3, [COLUMN_BLOCKS] = 5, [COLUMN_BYTES] = 6};
    return column == screen->query.order || needs[column] * FIGURE_WIDTH + TREND_WIDTH + LEAST_NAME_WIDTH <= COLS;
}

static void draw_headings(const struct screen *screen, int y)
{
    struct pen pen = {.y = y, .is_bar = true};
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        const char *heading = watch_columns[column].heading;
        if (!is_shown(screen, column))
            continue;
        bool sorts = column == screen->query.order;
        pad_to(&pen, pen.x + FIGURE_WIDTH - 1 - (int)strlen(heading));
        put(&pen, sorts ? STYLE_BOLD : STYLE_PLAIN, "%s%s", !sorts ? " " : has_unicode() ? "▾" : "*", heading);
    }
    put(&pen, STYLE_PLAIN, "  %-*s%s", TREND_WIDTH, "TREND", screen->query.has_site ? "STACK" : "SITE");
    pad_to(&pen, COLS);
}

static void put_figures(struct pen *pen, const struct screen *screen, const struct line *line)
{
    static const char *const trends[] = {[TREND_IN_FLIGHT] = "in flight",
                                         [TREND_UNKNOWN] = "",
                                         [TREND_LEVELLED] = "levelled",
                                         [TREND_RISING] = "rising"};
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        int64_t value = llround(line->values[column]);
        if (is_shown(screen, column))
            put(pen, value ? STYLE_PLAIN : STYLE_DIM, "%*s", FIGURE_WIDTH,
                terminal_amount(watch_columns[column].metric, value, false).text);
    }
    enum trend trend = line->figures.of[METRIC_LIVE] && line != &screen->sum ? line->figures.trend : TREND_UNKNOWN;
    if (figures_are_unsure(&line->figures))
        put(pen, STYLE_WARNING, "  %-*s", TREND_WIDTH, "unsure");
    else
        put(pen, trend == TREND_RISING ? STYLE_BAD : STYLE_DIM, "  %-*s", TREND_WIDTH, trends[trend]);
}

static void put_frame(struct pen *pen, struct naming *naming, const struct trace_frame *frame, enum style style)
{
    const char *file = catalog_string(naming->catalog, frame->file);
    const char *module = catalog_string(naming->catalog, frame->module);
    char *name = naming_describe(naming, frame);
    int place = pen->x + MIN(NAME_WIDTH, (COLS - pen->x) / 2);
    put(pen, style, "%s  ", name);
    pad_to(pen, place);
    if (file)
        put(pen, STYLE_PLACE, frame->line ? "%s:%u" : "%s", basename(file), frame->line);
    else if (module && frame->function)
        put(pen, STYLE_DIM, "%s", basename(module));
    free(name);
}

static void draw_sum(const struct screen *screen, int y)
{
    size_t count = screen->lines.count;
    struct pen pen = {.y = y};
    put_figures(&pen, screen, &screen->sum);
    put(&pen, STYLE_DIM, "total of %s %s%s", units_count(count).text, screen->query.has_site ? "stack" : "site",
        count == 1 ? "" : "s");
    if (*screen->filter)
        put(&pen, STYLE_WARNING, " matching %s", screen->filter);
}

static void draw_sites(struct screen *screen, int top, size_t height)
{
    struct naming *naming = &screen->watch.naming;
    screen->scroll = MIN(screen->scroll, MAX(screen->lines.count, height) - height);
    screen->scroll = MAX(MIN(screen->scroll, screen->selected) + height, screen->selected + 1) - height;
    for (size_t i = screen->scroll; i < MIN(screen->lines.count, screen->scroll + height); i++) {
        struct pen pen = {.y = top++, .is_bar = i == screen->selected};
        put_figures(&pen, screen, &screen->lines.items[i]);
        put_frame(&pen, naming, naming_own_frame(naming, screen->lines.items[i].stack), STYLE_BOLD);
        pad_to(&pen, COLS);
    }
}

/* Each stack takes a row for its figures, one a frame, and a blank one. Returns the rows that it went through. */
static size_t draw_stacks(struct screen *screen, int top, size_t height)
{
    struct naming *naming = &screen->watch.naming;
    size_t row = 0, end = screen->scroll + height;
    for (size_t i = 0; i < screen->lines.count && row < end; i++, row++) {
        struct stack_view view = naming_view(naming, screen->lines.items[i].stack);
        for (size_t at = 0; at <= view.outer; at++, row++) {
            if (row < screen->scroll || row >= end)
                continue;
            struct pen pen = {.y = top + (int)(row - screen->scroll), .x = at ? 4 : 0};
            if (at == 0) {
                put_figures(&pen, screen, &screen->lines.items[i]);
                put(&pen, STYLE_BOLD, "%zu of %zu", i + 1, screen->lines.count);
            } else {
                put_frame(&pen, naming, &naming->catalog->frames.items[view.frames[at - 1]],
                          at - 1 < view.own    ? STYLE_DIM
                          : at - 1 == view.own ? STYLE_BOLD
                                               : STYLE_PLAIN);
            }
        }
    }
    return row;
}

static void draw_list(struct screen *screen, int top, size_t height)
{
    if (screen->lines.count == 0) {
        put(&(struct pen){.y = top + 1, .x = 2}, STYLE_DIM, "%s",
            *screen->filter ? "No stack matches. Esc clears the filter." : "No allocation has been recorded.");
    } else if (!screen->query.has_site) {
        draw_sites(screen, top, height);
    } else {
        size_t rows = draw_stacks(screen, top, height);
        if (screen->scroll && rows < screen->scroll + height) {
            screen->scroll = MAX(rows, height) - height;
            move(top, 0);
            clrtobot();
            draw_stacks(screen, top, height);
        }
    }
}

static void draw_footer(const struct screen *screen)
{
    const char *const keys[][2] = {
        {"q", screen->has_joined || screen->is_over ? "quit" : "detach and quit"},
        {screen->query.has_site ? "Esc" : "Enter", screen->query.has_site ? "back" : "stacks"},
        {"s", "sort"},
        {"/", "filter"},
        {"p", screen->is_paused ? "resume" : "pause"},
        {"m", "mark"},
    };
    struct pen pen = {.y = LINES - 1};
    if (screen->prompt) {
        put(&pen, STYLE_BOLD, screen->prompt == PROMPT_FILTER ? "Filter: " : "Label of the mark: ");
        put(&pen, STYLE_PLAIN, "%s", screen->prompt == PROMPT_FILTER ? screen->filter : screen->label);
        pen.is_bar = true;
        put(&pen, STYLE_PLAIN, " ");
    } else if (screen->notice) {
        put(&pen, STYLE_WARNING, "%s", screen->notice);
    } else {
        for (size_t i = 0; i < LENGTH_OF(keys); i++) {
            put(&pen, STYLE_BOLD, "%s", keys[i][0]);
            put(&pen, STYLE_DIM, " %s   ", keys[i][1]);
        }
    }
}

void screen_draw(struct screen *screen)
{
    const struct result *result = &screen->watch.result;
    erase();
    draw_title(screen, &result->recordings.items[0]);
    draw_totals(result, &result->recordings.items[0]);
    int y = draw_caveats(screen, 2) + 1;
    draw_headings(screen, y++);
    draw_sum(screen, y++);
    if (y < LINES - 1)
        draw_list(screen, y, (size_t)(LINES - 1 - y));
    move(LINES - 1, 0);
    clrtoeol();
    draw_footer(screen);
    refresh();
}
