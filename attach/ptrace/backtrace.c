#include "attach/ptrace/backtrace.h"

#include <dwarf.h>
#include <libunwind.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_SIZE = 1024, CACHED_BLOCKS = 64 };

/* Exported for tools such as perf that find the tables by themselves, but declared in no installed header. */
#define search_unwind_table UNW_OBJ(dwarf_search_unwind_table)
int search_unwind_table(unw_addr_space_t space, unw_word_t address, unw_dyn_info_t *table, unw_proc_info_t *result,
                        int need_unwind_info, void *context);

struct eh_frame_header {
    uint8_t version, pointer_encoding, count_encoding, table_encoding;
    uint32_t pointer, count;
};

struct backtrace {
    const struct program *program;
    const cpu_registers *registers;
    unw_addr_space_t space;
    unw_cursor_t cursor;
    bool started, ended;
    /* libunwind reads a word at a time. */
    uint64_t block_addresses[CACHED_BLOCKS];
    unsigned char blocks[CACHED_BLOCKS][BLOCK_SIZE];
};

static int read_memory(unw_addr_space_t space, unw_word_t address, unw_word_t *value, int write, void *context)
{
    (void)space;
    struct backtrace *backtrace = context;
    const struct process *process = backtrace->program->process;
    uint64_t offset = address % BLOCK_SIZE, block = address - offset;
    size_t slot = address / BLOCK_SIZE % CACHED_BLOCKS;
    if (write || !block)
        return -UNW_EINVAL;
    if (offset + sizeof *value > BLOCK_SIZE)
        return process_read(process, address, value, sizeof *value) ? 0 : -UNW_EINVAL;
    if (backtrace->block_addresses[slot] != block) {
        if (!process_read(process, block, backtrace->blocks[slot], BLOCK_SIZE))
            return -UNW_EINVAL;
        backtrace->block_addresses[slot] = block;
    }
    memcpy(value, backtrace->blocks[slot] + offset, sizeof *value);
    return 0;
}

static int read_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value, int write, void *context)
{
    (void)space;
    const struct backtrace *backtrace = context;
    return !write && cpu_unwind_register(backtrace->registers, number, value) ? 0 : -UNW_EBADREG;
}

static int find_procedure(unw_addr_space_t space, unw_word_t address, unw_proc_info_t *result, int need_unwind_info,
                          void *context)
{
    struct backtrace *backtrace = context;
    const struct program_module *module = program_find(backtrace->program, address);
    struct eh_frame_header header;
    if (module && module->object.eh_frame_header &&
        process_read(backtrace->program->process, module->object.eh_frame_header, &header, sizeof header) &&
        header.count_encoding == DW_EH_PE_udata4 && header.table_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4)) {
        unw_dyn_info_t table = {
            .start_ip = module->object.start,
            .end_ip = module->object.end,
            .format = UNW_INFO_FORMAT_REMOTE_TABLE,
            .u.rti = {.segbase = module->object.eh_frame_header,
                      .table_data = module->object.eh_frame_header + sizeof header,
                      .table_len = header.count},
        };
        if (search_unwind_table(space, address, &table, result, need_unwind_info, context) == 0)
            return 0;
    }
    backtrace->ended = true;
    return -UNW_ESTOPUNWIND;
}

static void release_procedure(unw_addr_space_t space, unw_proc_info_t *procedure, void *context)
{
    (void)space, (void)procedure, (void)context;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is libunwind's. */
static int find_registered_code(unw_addr_space_t space, unw_word_t *list, void *context)
{
    (void)space, (void)list, (void)context;
    return -UNW_ENOINFO;
}

struct backtrace *backtrace_create(const struct program *program)
{
    unw_accessors_t accessors = {.find_proc_info = find_procedure,
                                 .put_unwind_info = release_procedure,
                                 .get_dyn_info_list_addr = find_registered_code,
                                 .access_mem = read_memory,
                                 .access_reg = read_register};
    struct backtrace *backtrace = xcalloc(1, sizeof *backtrace);
    backtrace->program = program;
    backtrace->space = unw_create_addr_space(&accessors, 0);
    /* Its cache of rules is never freed, and would outlive an unloaded plugin. */
    unw_set_caching_policy(backtrace->space, UNW_CACHE_NONE);
    return backtrace;
}

void backtrace_destroy(struct backtrace *backtrace)
{
    if (!backtrace)
        return;
    unw_destroy_addr_space(backtrace->space);
    free(backtrace);
}

void backtrace_begin(struct backtrace *backtrace, const cpu_registers *registers)
{
    memset(backtrace->block_addresses, 0, sizeof backtrace->block_addresses);
    backtrace->registers = registers;
    backtrace->started = false;
    backtrace->ended = unw_init_remote(&backtrace->cursor, backtrace->space, backtrace) != 0;
}

bool backtrace_next(struct backtrace *backtrace, uint64_t *address)
{
    if (backtrace->started && !backtrace->ended && unw_step(&backtrace->cursor) <= 0)
        backtrace->ended = true;
    backtrace->started = true;
    return !backtrace->ended && unw_get_reg(&backtrace->cursor, UNW_REG_IP, address) == 0;
}
