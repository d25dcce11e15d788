/* What a reader must know before trusting a result's figures. */
#pragma once

#include "attach/analysis/result.h"

/* What a caveat means for the figures. verdict.c says what each kind leaves of a verdict. */
enum caveat_kind {
    CAVEAT_NOTE,
    CAVEAT_LOW_PEAK, /* These two are notes too: one figure is only a lower bound. */
    CAVEAT_LOW_LEAK,
    CAVEAT_OTHER_GROWTH,  /* The process or its children grew by more than the trace shows. */
    CAVEAT_UNFINISHED,    /* The figures are true, but not of all that was to be recorded. */
    CAVEAT_CUT_SHORT,     /* They are true up to a chance moment, after which the blocks may have been freed. */
    CAVEAT_MISSED_EVENTS, /* Allocations and frees are missing. */
    CAVEAT_NO_ALLOCATIONS,
    CAVEAT_TOO_YOUNG, /* No block can have reached --min-age. */
    CAVEAT_NO_WINDOW,
    CAVEAT_KIND_COUNT,
};

struct caveat {
    char *text;
    enum caveat_kind kind;
    bool is_grave; /* It is more than a note. */
};

typedef ARRAY(struct caveat) caveat_list;

/* Appends to the list. With `name_traces`, or several traces, each caveat says which one it is about. */
void caveats_collect(caveat_list *caveats, const struct result *result, bool name_traces);
void caveats_deinit(caveat_list *caveats);

/* Whether the figures leave something out, so that an empty list of leaks proves nothing. */
bool caveats_are_grave(const struct result *result);

/* Why a recording lacks the window that was asked for, or NULL. The caller frees it. */
char *caveat_about_window(const struct result *result, const struct recording *recording);
