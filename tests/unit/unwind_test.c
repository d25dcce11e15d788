/* The unwinder against the compiler's own, where the sanitizers can watch it. */
#include "tests/targets/hooking/chains.h"
#include "tests/unit/unit.h"
#include "track/target/unwind.h"

#include <execinfo.h>
#include <link.h>

static struct module_layout modules[128];
static size_t module_count;
static struct unwinder unwinder;
static size_t reused_stacks, cut_stacks;

static int add_module(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    struct module_layout *module = &modules[module_count++];
    *module = (struct module_layout){.start = info->dlpi_addr, .bias = info->dlpi_addr};
    for (const Elf64_Phdr *header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; header++) {
        if (header->p_type == PT_GNU_EH_FRAME)
            module->eh_frame_hdr = module->bias + header->p_vaddr;
        if (header->p_type == PT_LOAD) {
            module->segments[module->segment_count++] = (struct module_segment){header->p_vaddr, header->p_memsz};
            module->end = module->bias + header->p_vaddr + header->p_memsz;
        }
    }
    return module_count == LENGTH_OF(modules);
}

static const struct module_layout *find_module(uintptr_t address)
{
    for (const struct module_layout *module = modules; module < modules + module_count; module++)
        if (module->start <= address && address < module->end)
            return module;
    return NULL;
}

FRAME static void compare_stacks(const struct link *link)
{
    (void)link;
    struct registers caller = CALLER_REGISTERS();
    unwinder_walk(&unwinder, caller.ip, caller.sp, caller.fp);

    void *all[128], **expected = all;
    size_t count = (size_t)backtrace(all, LENGTH_OF(all));
    for (; count && (uintptr_t)*expected != caller.ip; count--)
        expected++;
    bool is_cut = count > unwinder.depth;
    count = is_cut ? unwinder.depth : count;
    assert_int_equal(unwinder.frames[1].ip == CUT_STACK_IP, is_cut);
    assert_int_equal(unwinder.count, count + is_cut);
    /* Ours is one more where a signal interrupted. */
    for (size_t i = 0; i < count; i++)
        assert_in_range(unwinder.frames[unwinder.count - i].ip - (uintptr_t)expected[i], 0, 1);
    reused_stacks += unwinder.kept > CHAIN_LENGTH / 2;
    cut_stacks += is_cut;
}

static void compare_chains(uint32_t depth, size_t count)
{
    reused_stacks = cut_stacks = 0;
    unwinder_init(&unwinder, pages_map(unwinder_memory_size(depth)), depth, find_module);
    /* The program's name lies at the top of the stack. */
    uintptr_t stack_top = (uintptr_t)program_invocation_name & -(uintptr_t)STACK_ALIGNMENT;
    unwinder_adopt(&unwinder, stack_top, stack_top);
    run_chains(depth, count, compare_stacks);
    unwinder_deinit(&unwinder);
}

TEST(reused_stacks_are_right)
{
    compare_chains(256, 30000);
    assert_true(reused_stacks > 10000 && !cut_stacks);
}

TEST(stacks_are_cut_at_exactly_the_depth)
{
    for (uint32_t depth = 1; depth < 32; depth++)
        compare_chains(depth, 1000);
}

int main(void)
{
    dl_iterate_phdr(add_module, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reused_stacks_are_right),
        cmocka_unit_test(stacks_are_cut_at_exactly_the_depth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
