#include "inject/word_writer.h"

#include <sys/mman.h>

void word_writer_close(struct word_writer *writer)
{
    if (writer->protection)
        SYSCALL(SYS_mprotect, writer->open_page, PAGE_BYTES, writer->protection);
    writer->open_page = 0;
    writer->protection = 0;
}

static bool open_page(struct word_writer *writer, uintptr_t address)
{
    word_writer_close(writer);
    if (!address_is_writable(address)) {
        /* An older linker puts the symbol table beside code, which other threads may be running. */
        const Elf64_Phdr *segment = object_find_header(writer->object, PT_LOAD, address);
        int protection = PROT_READ | (segment && (segment->p_flags & PF_X) ? PROT_EXEC : 0);
        if (!segment || SYSCALL(SYS_mprotect, page_start(address), PAGE_BYTES, protection | PROT_WRITE) < 0)
            return false;
        writer->protection = protection;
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
