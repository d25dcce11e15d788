#include "attach/entries/pad_space.h"

#include "attach/process/procfs.h"

#include <stdlib.h>
#include <sys/param.h>

#define MEBIBYTE (UINT64_C(1) << 20)
#define LOWEST_ADDRESS MEBIBYTE
#define ROOM_FOR_BREAK (UINT64_C(1) << 40)
#define LEAST_ROOM_FOR_BREAK (4 * MEBIBYTE)
#define ROOM_BEYOND_STACK_LIMIT (128 * MEBIBYTE)
#define ROOM_FOR_UNLIMITED_STACK (UINT64_C(1) << 36)
#define REACH (1024 * MEBIBYTE)
/* The process's next mappings go beside its present ones, perhaps before the pads are mapped. */
#define DISTANCE_FROM_MAPPINGS (256 * MEBIBYTE)

static struct pad_page *add_page(struct pad_space *space, uint64_t address)
{
    struct pad_page *page = xcalloc(1, sizeof *page);
    page->address = address;
    ARRAY_PUSH(&space->pages, page);
    return page;
}

static uint64_t find_room_for_stack(const struct process *process)
{
    static const char key[] = "Max stack size";
    char *limits = procfs_read(process->directory, "limits");
    const char *line = limits ? strstr(limits, key) : NULL;
    uint64_t limit = line ? strtoull(line + strlen(key), NULL, 10) : 0;
    free(limits);
    return limit && limit < ROOM_FOR_UNLIMITED_STACK ? limit + ROOM_BEYOND_STACK_LIMIT : ROOM_FOR_UNLIMITED_STACK;
}

void pad_space_init(struct pad_space *space, const struct process *process, const struct maps *maps)
{
    struct task_stat stat = {0};
    procfs_read_thread_stat(process, process_find_live_thread(process), &stat);
    *space = (struct pad_space){process, maps, .break_start = stat.break_start, .break_end = stat.break_start,
                                .stack_room = find_room_for_stack(process)};
    for (const struct mapping *mapping = maps->mappings.items; mapping < maps->mappings.items + maps->mappings.count;
         mapping++) {
        space->stack = strcmp(mapping->path, "[stack]") == 0 ? mapping : space->stack;
        space->break_end = strcmp(mapping->path, "[heap]") == 0 ? mapping->end : space->break_end;
        uint64_t end = maps_is_memfd(mapping, PAD_MEMFD_NAME) ? mapping->end : 0;
        for (uint64_t address = mapping->start; address < end && space->pages.count < MAX_PAD_PAGES;
             address += PAGE_BYTES)
            process_read(process, address, add_page(space, address)->bytes, PAGE_BYTES);
    }
}

void pad_space_deinit(struct pad_space *space)
{
    for (size_t i = 0; i < space->pages.count; i++)
        free(space->pages.items[i]);
    free(space->pages.items);
}

static bool limits_break(const struct pad_space *space, uint64_t address)
{
    return address - page_start(space->break_start) < ROOM_FOR_BREAK;
}

static bool is_vacant(const struct pad_space *space, uint64_t address)
{
    if (address < LOWEST_ADDRESS || (address + PAGE_BYTES) >> ADDRESS_BITS || maps_find(space->maps, address) ||
        (address >= page_start(space->break_start) && address < space->break_end + LEAST_ROOM_FOR_BREAK))
        return false;
    const struct mapping *stack = space->stack;
    return !stack || stack->start - address >= space->stack_room ||
           (stack > space->maps->mappings.items && address < stack[-1].start);
}

static struct pad_page *find_page(const struct pad_space *space, uint64_t address)
{
    for (size_t i = 0; i < space->pages.count; i++)
        if (space->pages.items[i]->address == address)
            return space->pages.items[i];
    return NULL;
}

static struct pad_page *find_or_add_page(struct pad_space *space, uint64_t address)
{
    struct pad_page *page = find_page(space, address);
    if (!page && is_vacant(space, address))
        memset((page = add_page(space, address))->bytes, PAD_FILLER, PAGE_BYTES);
    return page;
}

static bool is_unused(const uint8_t *bytes, size_t size)
{
    return bytes[0] == PAD_FILLER && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* With `is_reuse`, only the very pad that is there will do. */
static bool try_place(struct pad_page *page, struct planned_entry *entry, const struct cpu_prologue *prologue,
                      size_t site, bool is_reuse)
{
    uint8_t *landing = page->bytes + entry->landing % PAGE_BYTES, *pad = page->bytes + entry->pad % PAGE_BYTES;
    if (is_unused(pad, PAD_BYTES) == is_reuse || !cpu_write_pad(entry, prologue, site) ||
        (is_reuse && memcmp(pad, entry->pad_code, sizeof entry->pad_code) != 0) ||
        (!entry->landing && !cpu_write_jump(entry->patch.patched, entry->patch.site, entry->pad)))
        return false;
    if (entry->landing) {
        cpu_write_jump(entry->landing_code, entry->landing, entry->pad);
        if ((landing + CPU_JUMP_BYTES > pad && landing < pad + PAD_BYTES) ||
            (!is_unused(landing, CPU_JUMP_BYTES) && memcmp(landing, entry->landing_code, CPU_JUMP_BYTES) != 0))
            return false;
        memcpy(landing, entry->landing_code, CPU_JUMP_BYTES);
    }
    memset(pad, 0, PAD_BYTES);
    memcpy(pad, entry->pad_code, sizeof entry->pad_code);
    return true;
}

static bool place_in_page(struct pad_page *page, struct planned_entry *entry, const struct cpu_prologue *prologue,
                          size_t site, bool is_reuse)
{
    /* Backwards from the landing, because the functions that follow tend to land after it. */
    for (size_t distance = PAD_BYTES; page && distance <= PAGE_BYTES; distance += PAD_BYTES) {
        entry->pad = page->address + (entry->landing - distance) % PAGE_BYTES / PAD_BYTES * PAD_BYTES;
        if (try_place(page, entry, prologue, site, is_reuse))
            return true;
    }
    return false;
}

static uint64_t distance_between(uint64_t a, uint64_t b)
{
    return MAX(a, b) - MIN(a, b);
}

/* In the largest hole within reach, or 0. */
static uint64_t find_vacant_page(const struct pad_space *space, uint64_t near)
{
    uint64_t best = 0, largest = 0, start = 0;
    for (size_t i = 0; i < space->maps->mappings.count; start = space->maps->mappings.items[i++].end) {
        uint64_t end = space->maps->mappings.items[i].start, size = end - start;
        uint64_t inwards = MIN(size / 2, DISTANCE_FROM_MAPPINGS);
        uint64_t address = page_start(end <= near ? end - inwards : start + inwards);
        while (find_page(space, address))
            address += PAGE_BYTES;
        if (size > largest && distance_between(address, near) < REACH && !limits_break(space, address) &&
            is_vacant(space, address)) {
            best = address;
            largest = size;
        }
    }
    return best;
}

static bool place_in_any_page(struct pad_space *space, struct planned_entry *entry, const struct cpu_prologue *prologue,
                              size_t site, bool is_reuse)
{
    for (size_t i = 0; i < space->pages.count; i++)
        if (distance_between(space->pages.items[i]->address, entry->patch.site) < REACH &&
            !limits_break(space, space->pages.items[i]->address) &&
            place_in_page(space->pages.items[i], entry, prologue, site, is_reuse))
            return true;
    return false;
}

bool pad_space_place(struct pad_space *space, struct planned_entry *entry, const struct cpu_prologue *prologue,
                     size_t site, bool may_limit_break)
{
    if (!entry->landing)
        return place_in_any_page(space, entry, prologue, site, true) ||
               place_in_any_page(space, entry, prologue, site, false) ||
               place_in_page(find_or_add_page(space, find_vacant_page(space, entry->patch.site)), entry, prologue, site,
                             false);
    if (entry->landing % PAGE_BYTES + CPU_JUMP_BYTES > PAGE_BYTES ||
        limits_break(space, entry->landing) != may_limit_break)
        return false;
    struct pad_page *page = find_or_add_page(space, page_start(entry->landing));
    return place_in_page(page, entry, prologue, site, true) || place_in_page(page, entry, prologue, site, false);
}
