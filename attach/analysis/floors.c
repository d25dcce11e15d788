#include "attach/analysis/floors.h"

#include "attach/trace/trace.h"

#include <stdlib.h>
#include <sys/param.h>

static int64_t last_level(const struct floors *floors)
{
    return floors->count ? (int64_t)floors->steps[floors->count - 1].level : 0;
}

static void drop_from(struct floors *floors, size_t bucket)
{
    while (floors->count && floors->steps[floors->count - 1].bucket >= bucket)
        floors->count--;
}

static void set_from(struct floors *floors, size_t bucket, int64_t level)
{
    drop_from(floors, bucket);
    if (level == last_level(floors))
        return;
    if (floors->count == floors->capacity) {
        floors->capacity = (uint16_t)MIN(floors->capacity * 2 + 3, TIME_BUCKETS + 1);
        floors->steps = xreallocarray(floors->steps, floors->capacity, sizeof *floors->steps);
    }
    floors->steps[floors->count++] = (struct step){bucket & 511, (uint64_t)level & TRACE_MAX_BYTES};
}

static void observe(struct floors *floors, size_t bucket, int64_t live)
{
    drop_from(floors, bucket + 1);
    if (live < last_level(floors))
        set_from(floors, bucket, live);
    set_from(floors, bucket + 1, live);
}

void floors_observe(struct floors *floors, size_t bucket, int64_t live)
{
    observe(floors, bucket, live);
    if (floors->count == 0 && floors->steps) {
        floors_deinit(floors);
        *floors = (struct floors){0};
    }
}

void floors_start(struct floors *floors, int64_t live)
{
    set_from(floors, 0, live);
}

void floors_coarsen(struct floors *floors)
{
    /* Each step makes at most one, so they can be rewritten in place. */
    size_t count = floors->count;
    floors->count = 0;
    for (size_t i = 0; i < count; i++) {
        struct step step = floors->steps[i];
        if (step.bucket % 2)
            observe(floors, step.bucket / 2, (int64_t)step.level);
        else
            set_from(floors, step.bucket / 2, (int64_t)step.level);
    }
}

void floors_add_to(const struct floors *floors, int64_t *sums, size_t count)
{
    for (size_t i = 0; i < floors->count; i++) {
        size_t end = i + 1 < floors->count ? MIN(floors->steps[i + 1].bucket, count) : count;
        for (size_t bucket = floors->steps[i].bucket; bucket < end; bucket++)
            sums[bucket] += (int64_t)floors->steps[i].level;
    }
}

void floors_deinit(struct floors *floors)
{
    free(floors->steps);
}
