/* The trace format of docs/trace-format.md, for its writers and its readers. The library uses this too. */
#pragma once

#include <stdint.h>

enum {
    TRACE_FORMAT_VERSION = 1,
    /* What the first line claims, for heaptrack's tools. */
    HEAPTRACK_VERSION = 0x10400,
    HEAPTRACK_FILE_VERSION = 3,
    HEAPTRACK_OLDEST_FILE_VERSION = 2, /* That is read. Its strings have no length before them. */
};

enum trace_kind {
    TRACE_PROFILE,
    TRACE_SUMMARY,
    TRACE_RAW,
    TRACE_UNDECIDED, /* A reader has not come far enough to tell. */
};

/* From the best end to the worst. */
enum end_reason {
    END_STILL_RECORDING, /* Never written. A trace that is read to its end with no other reason is cut. */
    END_DETACHED,
    END_EXITED,
    END_DIED,
    END_EXEC,
    END_LIMIT,
    END_CUT,
};

enum warning_topic {
    WARNING_ALLOCATOR,   /* Part of the heap was not seen. */
    WARNING_DESCENDANTS, /* Processes that should have had a trace have none. */
    WARNING_INLINING,    /* Part of the heap may not have been seen, and was not if a free was missed. */
    WARNING_CHILDREN,    /* This and those after it only inform. */
    WARNING_NAMES,       /* A module's names were lost. */
    WARNING_NOTE,        /* Anything else, and any topic that a reader does not know. */
    WARNING_TOPIC_COUNT,
};

/* The flags of a profile's free. */
enum free_flags { FREE_IS_TEMPORARY = 1, FREE_WAS_MISSED = 2 };

/* As the format spells them. */
extern const char *const trace_kind_names[TRACE_UNDECIDED + 1];
extern const char *const end_reason_names[END_CUT + 1];
extern const char *const warning_topic_names[WARNING_TOPIC_COUNT];

/* A stack node holds one word, which is usually a return address minus one. */
enum frame_tag {
    FRAME_ADDRESS,
    FRAME_CUT,     /* Stands for the missing outer frames of a stack. */
    FRAME_DEFINED, /* Has no address, only a language, a function, a file and a line. Nothing records these yet. */
};

enum frame_language { LANGUAGE_NATIVE, LANGUAGE_PYTHON, LANGUAGE_GO, LANGUAGE_JIT };

enum {
    CUT_STACK_WORD = 1,
    CUT_STACK_IP = CUT_STACK_WORD + 1, /* The return address that an unwinder gives for it. */
};

/* No code lies at an address with these bits on top. The lower half of such a word numbers a defined frame. */
#define DEFINED_FRAME_BITS UINT64_C(0xdef0000000000000)

static inline enum frame_tag frame_tag_of(uint64_t word)
{
    return word == CUT_STACK_WORD ? FRAME_CUT : word >> 32 == DEFINED_FRAME_BITS >> 32 ? FRAME_DEFINED : FRAME_ADDRESS;
}

/* The function that a profile gives a FRAME_CUT, at address 0. */
#define STACK_CUT_NAME "[stack cut]"

/* What each line begins with. heaptrack skips those that begin with '#'. In every kind of trace: */
#define TAG_VERSION "v"
#define TAG_HEADER "#H"
#define TAG_PROCESS "#P"
#define TAG_COMMAND "X"
#define TAG_MACHINE "I"
#define TAG_ATTACHED "A"
#define TAG_SAMPLING "#S"
#define TAG_HAS_MAPPINGS "#M"
#define TAG_SUPPRESSION "S"
#define TAG_TICK "c"
#define TAG_RESIDENT "R"
#define TAG_ANONYMOUS "#R"
#define TAG_FREE_MEMORY "#F"
#define TAG_SHARED_MEMORY "#G"
#define TAG_SET_UP_MEMORY "#O"
#define TAG_CHILD_GROWTH "#D"
#define TAG_MARK "#K"
#define TAG_LOST "#L"
#define TAG_EARLIER_FREES "#U"
#define TAG_WARNING "#W"
#define TAG_END "#E"
#define TAG_COMMENT "#"

/* With fields that depend on the kind: */
#define TAG_ALLOCATION "+"
#define TAG_FREE "-"
#define TAG_NODE "t"
#define TAG_MAPPING "#m"
#define TAG_THREAD "#T"
#define TAG_BUILD_ID "#B"

/* In profiles and summaries: */
#define TAG_STRING "s"
#define TAG_ADDRESS "i"
#define TAG_KIND "a"
#define TAG_CHANGE "#d"
#define TAG_BATCH_END "#b"

/* In raw traces: */
#define TAG_EXECUTABLE "x"
#define TAG_MODULE "m"
#define TAG_UNMAPPING "#u"
#define TAG_CLOCK "#C"

/* Special names in a module's line. */
#define MODULE_NAME_EXECUTABLE "x"
#define MODULE_NAME_FORGET_ALL "-"
