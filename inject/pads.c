/*
 * A page is never writable. Its contents are put together in a memfd, which is then mapped over it as a loader maps
 * code. That works wherever this library could be loaded, and a thread that is running in the page notices nothing.
 */
#include "inject/pads.h"

#include <string.h>
#include <sys/mman.h>

enum { PAGE_WORDS = PAGE_BYTES / sizeof(uint64_t) };

static struct page {
    uintptr_t address;
    bool is_filled; /* Otherwise it is only reserved, and cannot be read. */
    bool is_changing;
} pages[MAX_PAD_PAGES];
static size_t page_count;

static struct page *find_page(uintptr_t address)
{
    for (struct page *page = pages; page < pages + page_count; page++)
        if (page->address == page_start(address))
            return page;
    return NULL;
}

static bool add_page(uintptr_t address)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    long mapped = page_count < MAX_PAD_PAGES ? SYSCALL(SYS_mmap, address, PAGE_BYTES, PROT_NONE, flags, -1, 0) : -1;
    /* Before Linux 4.17 the address is only a hint. */
    if (mapped > 0 && (uintptr_t)mapped != address)
        pages_unmap((void *)mapped, PAGE_BYTES);
    if ((uintptr_t)mapped == address)
        pages[page_count++] = (struct page){.address = address};
    return (uintptr_t)mapped == address;
}

static bool can_hold(uintptr_t address, const uint8_t *code, size_t size)
{
    for (const uint8_t *present = (const uint8_t *)address; address && size--; present++, code++)
        if (*present != PAD_FILLER && *present != *code)
            return false;
    return true;
}

bool pads_reserve(const struct planned_entry *entry)
{
    const struct page *page = find_page(entry->pad);
    if (!page)
        return add_page(page_start(entry->pad));
    return !page->is_filled || (can_hold(entry->pad, entry->pad_code, sizeof entry->pad_code) &&
                                can_hold(entry->landing, entry->landing_code, sizeof entry->landing_code));
}

static bool is_installed(const struct pad *pad)
{
    const struct planned_entry *entry = pad->entry;
    const char *code = (const char *)entry->pad;
    return find_page(entry->pad)->is_filled && memcmp(code, entry->pad_code, sizeof entry->pad_code) == 0 &&
           memcmp(code + sizeof entry->pad_code, &pad->words, sizeof pad->words) == 0 &&
           (!entry->landing || memcmp((const void *)entry->landing, entry->landing_code, CPU_JUMP_BYTES) == 0);
}

static void compose(uint64_t *words, const struct page *page, const struct pad *pads, size_t count)
{
    for (size_t i = 0; i < PAGE_WORDS; i++)
        ((volatile uint64_t *)words)[i] =
            page->is_filled ? ((const uint64_t *)page->address)[i] : UINT64_MAX / UINT8_MAX * PAD_FILLER;
    for (const struct pad *pad = pads; pad < pads + count; pad++) {
        const struct planned_entry *entry = pad->entry;
        if (page_start(entry->pad) != page->address)
            continue;
        char *code = (char *)words + entry->pad % PAGE_BYTES;
        memcpy(code, entry->pad_code, sizeof entry->pad_code);
        memcpy(code + sizeof entry->pad_code, &pad->words, sizeof pad->words);
        if (entry->landing)
            memcpy((char *)words + entry->landing % PAGE_BYTES, entry->landing_code, sizeof entry->landing_code);
    }
}

static bool replace_pages(long fd, size_t size, const struct pad *pads, size_t count)
{
    char *contents = SYSCALL(SYS_ftruncate, fd, size) == 0 ? pages_map_file((int)fd, size) : NULL;
    size_t offset = 0;
    for (struct page *page = pages; contents && page < pages + page_count; page++) {
        if (!page->is_changing)
            continue;
        compose((uint64_t *)(contents + offset), page, pads, count);
        if (SYSCALL(SYS_mmap, page->address, PAGE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, offset) <
            0)
            break;
        page->is_filled = true;
        offset += PAGE_BYTES;
    }
    pages_unmap(contents, size);
    return offset == size;
}

static void release_unfilled_pages(void)
{
    size_t kept = 0;
    for (struct page *page = pages; page < pages + page_count; page++) {
        if (page->is_filled)
            pages[kept++] = (struct page){.address = page->address, .is_filled = true};
        else
            pages_unmap((void *)page->address, PAGE_BYTES);
    }
    page_count = kept;
}

bool pads_install(const struct pad *pads, size_t count)
{
    size_t size = 0;
    for (const struct pad *pad = pads; pad < pads + count; pad++) {
        struct page *page = find_page(pad->entry->pad);
        if (!page->is_changing && !is_installed(pad)) {
            page->is_changing = true;
            size += PAGE_BYTES;
        }
    }
    long fd = size && file_size_is_allowed(size) ? SYSCALL(SYS_memfd_create, PAD_MEMFD_NAME, MFD_CLOEXEC) : -1;
    bool is_done = !size || (fd >= 0 && replace_pages(fd, size, pads, count));
    if (fd >= 0)
        SYSCALL(SYS_close, fd);
    release_unfilled_pages();
    return is_done;
}
