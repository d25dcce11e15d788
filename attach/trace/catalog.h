/* The strings, frames and stacks of all the traces that one command reads. Equal ones have equal numbers. */
#pragma once

#include "attach/base/index.h"
#include "track/format/trace_format.h"

/* String, address and node number 0 mean none. */
struct trace_frame {
    uint32_t function, file, module; /* Strings. */
    uint32_t line;
    enum frame_language language;
    uint64_t offset; /* In the module; in the process, where the trace does not give the module's bias. */
};

/* What a stack node stands for. A return address is several frames where calls were inlined. */
struct address {
    uint64_t ip;  /* 0 for a FRAME_CUT. */
    uint64_t key; /* Equal when the frames are. */
    uint32_t first_frame, frame_count;
    enum frame_tag tag;
    bool is_operator_new;
};

struct stack_node {
    uint32_t address, parent;
    uint32_t stack; /* The number of the stack that ends here plus one, or 0 until it is asked for. */
};

struct catalog_module {
    uint32_t path, build_id; /* Strings. */
};

struct catalog {
    ARRAY(char *) strings;
    ARRAY(struct trace_frame) frames;
    ARRAY(struct address) addresses;
    ARRAY(struct stack_node) nodes;
    ARRAY(uint32_t) stacks; /* Each stack's innermost node. */
    ARRAY(struct catalog_module) modules;

    struct index string_index, stack_index;
};

/* Frame numbers, innermost first. */
typedef ARRAY(uint32_t) frame_list;

enum { CATALOG_MAX_DEPTH = 16384 };

void catalog_init(struct catalog *catalog);
void catalog_deinit(struct catalog *catalog);

uint32_t catalog_add_string(struct catalog *catalog, const char *text);

/* NULL for string 0. */
static inline const char *catalog_string(const struct catalog *catalog, uint32_t string)
{
    return catalog->strings.items[string];
}

/* Makes an address of the frames that were pushed from `first_frame` on, of which there is at least one. `word`
 * is as for frame_tag_of(). */
uint32_t catalog_add_address(struct catalog *catalog, uint64_t word, size_t first_frame);

/* The same, with the frames that a module's symbols give. `module` is a string, and `symbols` may be NULL. */
struct symbol_file;
uint32_t catalog_name_address(struct catalog *catalog, uint64_t word, uint32_t module, uint64_t bias,
                              struct symbol_file *symbols);

uint32_t catalog_add_node(struct catalog *catalog, uint32_t address, uint32_t parent);

/* Finds the stack that ends in a node, less any leading `operator new`. Fails beyond CATALOG_MAX_DEPTH. */
bool catalog_add_stack(struct catalog *catalog, uint32_t node, uint32_t *stack);

/* Replaces the contents of `frames`. */
void catalog_list_frames(const struct catalog *catalog, uint32_t stack, frame_list *frames);

/* Equal for frames that look the same. */
uint64_t frame_key(const struct trace_frame *frame);
