#include "attach/record/session/late_modules.h"

#include "attach/base/clock.h"
#include "attach/base/thread.h"

#include <sys/param.h>

#define SHORTEST_INTERVAL (100 * MILLISECOND)

/* In lengths of each. A process may have thousands of modules, or load and unload a plugin all the time. */
enum { TIME_BETWEEN_CHECKS = 1000, TIME_BETWEEN_LOOKS = 20 };

static void rest(struct late_modules *late, uint64_t start, uint64_t factor)
{
    uint64_t now = clock_now();
    late->next_look = now + MAX(SHORTEST_INTERVAL, MIN((now - start) * factor, SECOND));
}

static void *look(void *context)
{
    struct late_modules *late = context;
    uint64_t start = clock_now();
    coverage_note_late_modules(late->coverage, late->request, &late->note);
    rest(late, start, TIME_BETWEEN_LOOKS);
    late->is_done = true;
    return NULL;
}

static void join(struct late_modules *late)
{
    if (late->has_thread)
        pthread_join(late->thread, NULL);
    late->has_thread = false;
    late->is_done = false;
}

static char *take_note(struct late_modules *late)
{
    char *note = late->note;
    late->note = NULL;
    return note;
}

char *late_modules_poll(struct late_modules *late)
{
    uint64_t now = clock_now();
    if (late->is_done) {
        join(late);
        return take_note(late);
    }
    if (!late->has_thread && now >= late->next_look) {
        bool is_outdated = coverage_is_outdated(late->coverage);
        rest(late, now, TIME_BETWEEN_CHECKS);
        late->has_thread = is_outdated && thread_start(&late->thread, THREAD_STACK, look, late) == 0;
    }
    return NULL;
}

char *late_modules_finish(struct late_modules *late)
{
    join(late);
    if (coverage_is_outdated(late->coverage))
        look(late);
    return take_note(late);
}
