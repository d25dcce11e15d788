#include "attach/ptrace/spare_code.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

uint64_t spare_code_find(const struct program *program)
{
    /* These are never unloaded. */
    const struct program_module *hosts[] = {program->loader, program->libc, program->executable};
    for (size_t i = 0; i < LENGTH_OF(hosts); i++) {
        uint64_t code_end = hosts[i] ? hosts[i]->object.code_end : 0;
        uint64_t page_end = roundup(code_end, (uint64_t)getpagesize());
        if (page_end - code_end >= cpu_spare_code().size_with_data)
            return page_end - cpu_spare_code().size_with_data;
    }
    return 0;
}

bool spare_code_install(const struct tracee *tracee, uint64_t address)
{
    struct cpu_spare_code code = cpu_spare_code();
    unsigned char present[code.size];
    if (!address || !process_read(tracee->process, address, present, code.size))
        return false;
    if (memcmp(present, code.bytes, code.size) == 0)
        return true;
    /* The data comes first, so that it is valid whenever the code is whole. */
    return tracee_write_code(tracee, address + code.gate_offset, &(uint64_t){0}, sizeof(uint64_t)) &&
           tracee_write_code(tracee, address, code.bytes, code.size);
}
