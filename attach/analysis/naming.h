/* Frames as people want to read them: short names, and the allocator's wrappers folded away. */
#pragma once

#include "attach/trace/catalog.h"

/* Set `catalog` and `fold`, and leave the rest zero. Without `fold`, names and stacks stay as they were recorded. */
struct naming {
    const struct catalog *catalog;
    bool fold;
    ARRAY(struct function_name) functions; /* By string. */
    ARRAY(uint8_t) roles;                  /* By frame. */
    frame_list frames;
};

/* Valid until the next call. */
struct stack_view {
    const uint32_t *frames; /* Innermost first. */
    size_t count;
    size_t own;   /* The first frame that is not a wrapper. */
    size_t outer; /* The first of the frames that only start a program or a thread, or `count`. */
};

void naming_deinit(struct naming *naming);
struct stack_view naming_view(struct naming *naming, uint32_t stack);
const struct trace_frame *naming_own_frame(struct naming *naming, uint32_t stack);

/* NULL when the frame has no function. */
const char *naming_function(struct naming *naming, const struct trace_frame *frame);

/* The same without what compilers add, such as ".part.0". */
const char *naming_plain_function(struct naming *naming, const struct trace_frame *frame);

/* The function, or else MODULE+0xOFFSET, or MODULE@0xADDRESS where the offset is unknown. The caller frees it. */
char *naming_describe(struct naming *naming, const struct trace_frame *frame);

/* Equal for the same function in any build, and for frames without one in modules of the same file name. */
uint64_t naming_key(struct naming *naming, const struct trace_frame *frame);

/* Whether any of the shell patterns fits. They end after `count`, or at a NULL. No pattern fits a NULL text. */
bool name_matches(const char *text, const char *const *patterns, size_t count);

/* Without template arguments, parameters and return type. The caller frees it. */
char *name_shorten(const char *function);
