#include "inject/modules.h"

#include "inject/api_link.h"
#include "inject/bindings.h"
#include "inject/session.h"
#include "track/target/unwind.h"

#include <string.h>

enum { MAX_ANNOUNCEMENT_WAIT_NS = 200 * NS_PER_MS };

struct known_module {
    const struct link_map *_Atomic map; /* NULL in a free entry. Set last, for readers without the lock. */
    bool is_hooked, is_announced;
    uint32_t build_id_size;
    uint8_t build_id[MODULE_MAX_BUILD_ID];
    struct module_layout layout;
};

_Atomic uint32_t unannounced_modules;
static struct known_module entries[MAX_MODULES];
static _Atomic size_t entry_count;
static _Atomic uint32_t announcements;
static _Atomic uint32_t overdue_announcements; /* As many as there were when a wait for the recorder last ran out. */

void modules_forget_all(void)
{
    entry_count = 0;
    unannounced_modules = announcements = overdue_announcements = 0;
    unwind_forget_rules();
}

void modules_announce_again(void)
{
    unannounced_modules = announcements = overdue_announcements = 0;
    for (size_t i = 0; i < entry_count; i++) {
        entries[i].is_announced = false;
        unannounced_modules += entries[i].map != NULL;
    }
}

static struct known_module *find_entry(const void *map)
{
    for (size_t i = 0; i < entry_count; i++)
        if (entries[i].map == map)
            return &entries[i];
    return NULL;
}

static struct known_module *add_entry(const struct linked_object *object)
{
    struct known_module *entry = find_entry(NULL);
    if (!entry && entry_count == MAX_MODULES) {
        if (session.channel)
            session.channel->warnings |= WARNING_TOO_MANY_MODULES;
        return NULL;
    }
    entry = entry ? entry : &entries[entry_count++];
    *entry = (struct known_module){.layout = {.start = object->start, .end = object->end, .bias = object->bias}};
    struct module_layout *layout = &entry->layout;
    for (const Elf64_Phdr *header = object->headers; header < object->headers + object->header_count; header++) {
        if (header->p_type == PT_GNU_EH_FRAME)
            layout->eh_frame_hdr = object->bias + header->p_vaddr;
        if (header->p_type == PT_LOAD && (header->p_flags & PF_R) && layout->segment_count < MODULE_MAX_SEGMENTS)
            layout->segments[layout->segment_count++] = (struct module_segment){header->p_vaddr, header->p_memsz};
    }
    size_t size;
    const void *build_id = object_find_note(object, "GNU", NT_GNU_BUILD_ID, &size);
    if (build_id && size <= sizeof entry->build_id) {
        memcpy(entry->build_id, build_id, size);
        entry->build_id_size = (uint32_t)size;
    }
    api_link_connect(object, true);
    entry->map = object->map;
    unannounced_modules++;
    return entry;
}

void modules_add_hooked(const struct linked_object *object)
{
    uint64_t signals = process_lock();
    struct known_module *entry = find_entry(object->map);
    if (!entry && (entry = add_entry(object)) && process_page.generation) {
        /* Its code may have been met already, and taken for generated code. */
        unwind_forget_rules();
        process_renew_generation();
    }
    if (entry)
        entry->is_hooked = true;
    process_unlock(signals);
}

static bool is_hooked(const struct link_map *map)
{
    const struct known_module *entry = find_entry(map);
    return entry && entry->is_hooked;
}

bool modules_is_hooked(const struct link_map *map)
{
    uint64_t signals = process_lock();
    bool result = is_hooked(map);
    process_unlock(signals);
    return result;
}

bool modules_are_all_hooked(void)
{
    uint64_t signals = process_lock();
    size_t loaded = 0, hooked = 0;
    if (process_page.generation)
        FOR_EACH_LINK_MAP (map)
            loaded += map->l_ld != NULL;
    for (size_t i = 0; i < entry_count; i++)
        hooked += entries[i].map && entries[i].is_hooked;
    process_unlock(signals);
    return loaded <= hooked;
}

static struct known_module *discover(uintptr_t address)
{
    /* dlclose unmaps an object before it leaves the list, so only the one that holds the address is safe to read. */
    const struct link_map *holder = NULL;
    FOR_EACH_LINK_MAP (map)
        if (map->l_addr <= address && address < (uintptr_t)map->l_ld && (!holder || map->l_addr > holder->l_addr))
            holder = map;
    struct linked_object object;
    if (!holder || find_entry(holder) || !object_init(&object, holder) || address < object.start)
        return NULL;
    return add_entry(&object);
}

static const struct known_module *find_holder(uintptr_t address)
{
    /* Once recording has stopped, nothing reports unloaded modules any more. */
    for (const struct known_module *entry = entries; process_page.generation && entry < entries + entry_count; entry++)
        if (entry->map && entry->layout.start <= address && address < entry->layout.end)
            return entry;
    return NULL;
}

const struct module_layout *modules_find(uintptr_t address)
{
    /* First without the lock, which takes system calls. A module that has a frame on this stack is not going away. */
    const struct known_module *found = find_holder(address);
    if (!found) {
        uint64_t signals = process_lock();
        if (!(found = find_holder(address)) && process_page.generation)
            found = discover(address);
        process_unlock(signals);
    }
    return found ? &found->layout : NULL;
}

void modules_notice_loader_free(const void *block)
{
    if (!process_page.generation && !process_is_locked())
        return;
    /* Taking the lock also makes the loader wait for whoever is reading its list. */
    uint64_t signals = process_lock();
    struct known_module *entry = find_entry(block);
    if (entry) {
        entry->map = NULL;
        unannounced_modules -= !entry->is_announced;
        allocator_code_remove(entry->layout.start);
        unwind_forget_rules();
        process_renew_generation();
    }
    process_unlock(signals);
}

static uint64_t *write_module(uint64_t *out, const struct known_module *entry)
{
    struct module *module = (struct module *)(out + 1);
    size_t length = strnlen(entry->map->l_name, sizeof module->path - 1), size = offsetof(struct module, path) + length;
    module->layout = entry->layout;
    module->is_executable = entry->map == libc_program();
    module->build_id_size = entry->build_id_size;
    memcpy(module->build_id, entry->build_id, sizeof module->build_id);
    memcpy(module->path, entry->map->l_name, length);
    out[0] = record_word(RECORD_MODULE, 0, size);
    return out + 1 + words_for(size);
}

void modules_announce(struct buffer *buffer, bool wait)
{
    for (size_t next = 0; next < MAX_MODULES && unannounced_modules; next++) {
        uint64_t *out = buffer_reserve(buffer, STAMP_WORDS + 1 + words_for(sizeof(struct module)));
        if (!out)
            return;
        uint64_t signals = process_lock();
        while (next < entry_count && (!entries[next].map || entries[next].is_announced))
            next++;
        if (next < entry_count && process_page.generation && channel_is_read(buffer->channel)) {
            /* Published first: a thread that finds nothing left to announce may use the module at once. */
            buffer_publish(buffer, write_module(buffer_stamp(buffer, out), &entries[next]));
            entries[next].is_announced = true;
            announcements++;
            unannounced_modules--;
        } else {
            next = MAX_MODULES;
        }
        process_unlock(signals);
    }
    /* There is no point in waiting again for a recorder that has not even caught up with the last wait. */
    _Atomic uint32_t *read = &buffer->channel->modules_read;
    uint32_t wanted = announcements;
    if (wait && !buffer->drop_when_full && *read >= overdue_announcements &&
        !channel_wait_for_count(buffer->writer, read, wanted, MAX_ANNOUNCEMENT_WAIT_NS))
        overdue_announcements = wanted;
}
