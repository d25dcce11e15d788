#include "inject/word_writer.h"

#include <sys/mman.h>

void word_writer_close(struct word_writer *writer)
{
    if (writer->was_read_only)
        SYSCALL(SYS_mprotect, writer->open_page, PAGE_BYTES, PROT_READ);
    writer->open_page = 0;
    writer->was_read_only = false;
}

static bool open_page(struct word_writer *writer, uintptr_t address)
{
    word_writer_close(writer);
    if (!address_is_writable(address)) {
        if (!object_find_header(writer->object, PT_LOAD, address) || object_has_code_at(writer->object, address) ||
            SYSCALL(SYS_mprotect, page_start(address), PAGE_BYTES, PROT_READ | PROT_WRITE) < 0)
            return false;
        writer->was_read_only = true;
    }
    writer->open_page = page_start(address);
    return true;
}

bool word_writer_replace(struct word_writer *writer, uintptr_t address, uintptr_t expected, uintptr_t value)
{
    if (page_start(address) != writer->open_page && !open_page(writer, address))
        return false;
    atomic_compare_exchange_strong((_Atomic uintptr_t *)address, &expected, value);
    return true;
}
