/* A loaded ELF object, as the unwinder needs it and as a trace describes it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MODULE_MAX_SEGMENTS = 16, MODULE_MAX_BUILD_ID = 32, MODULE_MAX_PATH = 1024, MAX_MODULES = 4096 };

struct module_layout {
    uint64_t start, end;
    uint64_t bias;
    uint64_t eh_frame_hdr; /* Or 0. */
    uint64_t segment_count;
    struct module_segment {
        uint64_t vaddr, size;
    } segments[MODULE_MAX_SEGMENTS]; /* The readable ones. */
};

struct module {
    struct module_layout layout;
    uint32_t is_executable;
    uint32_t build_id_size;
    uint8_t build_id[MODULE_MAX_BUILD_ID];
    char path[MODULE_MAX_PATH]; /* Last, so that a record can end with it. */
};
