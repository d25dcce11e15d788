#include "attach/output/junit.h"

#include "attach/output/terminal.h"
#include "attach/output/text.h"

#include <stdlib.h>
#include <string.h>

/* The text is printable UTF-8 already, which leaves markup, and two characters that XML forbids. */
static void write_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strncmp(text, "\xef\xbf\xbe", 3) == 0 || strncmp(text, "\xef\xbf\xbf", 3) == 0) {
            fputs("&#xfffd;", out);
            text += 2;
        } else if (strchr("<>&\"", *text)) {
            fprintf(out, "&#%d;", *text);
        } else {
            fputc(*text, out);
        }
    }
}

typedef void limit_writer(const struct view *view, const struct verdict *verdict, const struct limit *limit);

static void write_captured(const struct view *view, limit_writer *write, const struct verdict *verdict,
                           const struct limit *limit)
{
    char *text;
    size_t size;
    struct view capture = *view;
    capture.out = xchecked(open_memstream(&text, &size));
    capture.color = false;
    write(&capture, verdict, limit);
    fclose(capture.out);
    write_escaped(view->out, text);
    free(text);
}

static void write_details(const struct view *view, const struct verdict *verdict, const struct limit *limit)
{
    terminal_print_caveats(view, &verdict->caveats);
    if (limit->outcome == OUTCOME_FAILED)
        text_write_culprits(view, verdict, limit);
}

void junit_write(const struct view *view, const struct verdict *verdict)
{
    size_t counts[OUTCOME_FAILED + 1] = {0};
    for (size_t i = 0; i < verdict->limits.count; i++)
        counts[verdict->limits.items[i].outcome]++;
    fprintf(view->out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
            "<testsuite name=\"heapattach\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\">\n",
            verdict->limits.count, counts[OUTCOME_FAILED], counts[OUTCOME_UNDECIDED]);
    for (size_t i = 0; i < verdict->limits.count; i++) {
        const struct limit *limit = &verdict->limits.items[i];
        const char *element = limit->outcome == OUTCOME_FAILED ? "failure" : "error";
        fprintf(view->out, "<testcase classname=\"heapattach\" name=\"max-%s\">", limit->name);
        if (limit->outcome != OUTCOME_PASSED) {
            fprintf(view->out, "<%s message=\"", element);
            write_captured(view, text_write_limit, verdict, limit);
            fputs("\">", view->out);
            write_captured(view, write_details, verdict, limit);
            fprintf(view->out, "</%s>", element);
        } else if (verdict->caveats.count) {
            fputs("<system-out>", view->out);
            write_captured(view, write_details, verdict, limit);
            fputs("</system-out>", view->out);
        }
        fputs("</testcase>\n", view->out);
    }
    fputs("</testsuite>\n</testsuites>\n", view->out);
}
