#include "inject/api_link.h"

#include "heapattach.h"

static const struct heapattach_calls *library_calls;

void api_link_use(const struct heapattach_calls *calls)
{
    library_calls = calls;
}

void api_link_connect(const struct linked_object *object, bool connected)
{
    size_t size;
    const int32_t *distance = object_find_note(object, HEAPATTACH_NOTE_NAME, HEAPATTACH_NOTE_TYPE, &size);
    if (!distance || size != sizeof *distance)
        return;
    uintptr_t pointer = (uintptr_t)distance + (uintptr_t)*distance;
    if (object_find_header(object, PT_LOAD, pointer) && address_is_writable(pointer))
        *(const struct heapattach_calls *_Atomic *)pointer = connected ? library_calls : NULL;
}
