#include "attach/record/session/late_modules.h"

#include "attach/base/clock.h"
#include "attach/base/thread.h"

#define SHORTEST_INTERVAL (100 * MILLISECOND)

enum { TIME_BETWEEN_LOOKS = 20 }; /* In lengths of a look. A process may load and unload a plugin all the time. */

static void *look(void *context)
{
    struct late_modules *late = context;
    uint64_t start = clock_now();
    late->has_new_note = coverage_note_late_modules(late->coverage, late->request);
    uint64_t end = clock_now();
    late->next_look = end + SHORTEST_INTERVAL + (end - start) * TIME_BETWEEN_LOOKS;
    late->is_done = true;
    return NULL;
}

static bool join(struct late_modules *late)
{
    if (!late->has_thread)
        return false;
    pthread_join(late->thread, NULL);
    late->has_thread = late->is_done = false;
    return late->has_new_note;
}

const char *late_modules_poll(struct late_modules *late, uint32_t module_count)
{
    if (late->has_thread)
        return late->is_done && join(late) ? late->coverage->inventory.note : NULL;
    if (module_count != late->examined_count && clock_now() >= late->next_look) {
        late->has_thread = thread_start(&late->thread, THREAD_STACK, look, late) == 0;
        late->examined_count = late->has_thread ? module_count : late->examined_count;
    }
    return NULL;
}

const char *late_modules_finish(struct late_modules *late, uint32_t module_count)
{
    bool has_new_note = join(late);
    if (module_count != late->examined_count)
        has_new_note |= coverage_note_late_modules(late->coverage, late->request);
    return has_new_note ? late->coverage->inventory.note : NULL;
}
