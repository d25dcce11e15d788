#include "track/format/trace_format.h"

const char *const trace_kind_names[] = {
    [TRACE_PROFILE] = "profile", [TRACE_SUMMARY] = "summary", [TRACE_RAW] = "raw", [TRACE_UNDECIDED] = "profile"};

const char *const end_reason_names[] = {
    [END_STILL_RECORDING] = "still recording",
    [END_DETACHED] = "detached",
    [END_EXITED] = "exited",
    [END_DIED] = "died",
    [END_EXEC] = "exec",
    [END_LIMIT] = "limit",
    [END_CUT] = "cut",
};

const char *const warning_topic_names[] = {
    [WARNING_ALLOCATOR] = "allocator", [WARNING_DESCENDANTS] = "descendants", [WARNING_CHILDREN] = "children",
    [WARNING_NAMES] = "names",         [WARNING_INLINING] = "inlining",       [WARNING_NOTE] = "note",
};
