#include "inject/api.h"

#include "heapattach.h"
#include "inject/api_link.h"
#include "inject/blocks.h"
#include "inject/session.h"

static bool is_sampling(void)
{
    return session.settings.sample_interval;
}

static void report_free(const void *block, uintptr_t caller_ip)
{
    block_return_to_pool((uintptr_t)block, caller_ip, is_sampling());
}

static void report_alloc(const void *block, size_t size, struct registers caller)
{
    block_allocated((uintptr_t)block, size, CALL_POOL, caller, is_sampling());
}

void heapattach_mark(const char *label)
{
    if (label)
        event_mark(label);
}

void heapattach_report_alloc(const void *block, size_t size)
{
    report_alloc(block, size, CALLER_REGISTERS());
}

void heapattach_report_realloc(const void *old_block, size_t size, const void *new_block)
{
    if (new_block || size == 0)
        report_free(old_block, CALLER_REGISTERS().ip);
    report_alloc(new_block, size, CALLER_REGISTERS());
}

void heapattach_report_free(const void *block)
{
    report_free(block, CALLER_REGISTERS().ip);
}

void api_install(void)
{
    static const struct heapattach_calls calls = {heapattach_mark, heapattach_report_alloc, heapattach_report_realloc,
                                                  heapattach_report_free};
    api_link_use(&calls);
}
