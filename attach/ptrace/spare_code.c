#include "attach/ptrace/spare_code.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* This follows the code and ends the page. Every version of heapattach must keep the mark and its place. */
struct spare_data {
    uint64_t gate, mark;
};

#define MARK UINT64_C(0x7474617061656821)

uint64_t spare_code_find(const struct program *program)
{
    size_t size = cpu_spare_code().size + sizeof(struct spare_data);
    /* These are never unloaded. */
    const struct program_module *hosts[] = {program->loader, program->libc, program->executable};
    for (size_t i = 0; i < LENGTH_OF(hosts); i++) {
        uint64_t code_end = hosts[i] ? hosts[i]->object.code_end : 0;
        uint64_t page_end = roundup(code_end, (uint64_t)getpagesize());
        if (page_end - code_end >= size)
            return page_end - size;
    }
    return 0;
}

bool spare_code_install(const struct tracee *tracee, uint64_t address)
{
    struct cpu_spare_code code = cpu_spare_code();
    unsigned char present[code.size];
    struct spare_data data;
    if (!address || !process_read(tracee->process, address, present, code.size) ||
        !process_read(tracee->process, address + code.size, &data, sizeof data))
        return false;
    /* Another version's code may be running, or be registered as a fork handler, so it is never replaced. */
    if (data.mark == MARK)
        return memcmp(present, code.bytes, code.size) == 0;
    /* The mark is written last, so code that a killed heapattach left unfinished is written again. */
    return tracee_write_code(tracee, address, code.bytes, code.size) &&
           tracee_write_code(tracee, address + code.size, &(struct spare_data){.mark = MARK}, sizeof data);
}
