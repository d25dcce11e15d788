/* What a reader must know before trusting a result's figures. */
#pragma once

#include "attach/analysis/result.h"

struct caveat {
    char *text;
    bool is_grave; /* The figures support no verdict. */
};

typedef ARRAY(struct caveat) caveat_list;

/* Appends to the list. With `name_traces`, or several traces, each caveat says which one it is about. */
void caveats_collect(caveat_list *caveats, const struct result *result, bool name_traces);
void caveats_deinit(caveat_list *caveats);

bool caveats_are_grave(const struct result *result);

/* Why a recording lacks the window that was asked for, or NULL. The caller frees it. */
char *caveat_about_window(const struct result *result, const struct recording *recording);
