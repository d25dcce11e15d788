/* The queue before a trace's file: it waits for a processor, but never for the file. */
#include "attach/base/clock.h"
#include "attach/base/memory.h"
#include "attach/write/trace_output.h"
#include "tests/unit/unit.h"

#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { QUEUE_SIZE = 1 << 20, PIECE = 4096 };

static void deliver(struct trace_output *output, size_t size)
{
    static const char piece[PIECE];
    for (size_t done = 0; done < size; done += PIECE)
        trace_output_deliver(output, piece, PIECE);
}

static struct trace_output *create(int fd)
{
    return trace_output_create(&(struct trace_file){.path = "-", .fd = fd},
                               (struct trace_output_limits){UINT64_MAX, QUEUE_SIZE});
}

struct priority_probe {
    sem_t is_taken;
    int niceness;
};

static void take_priority(void *context)
{
    struct priority_probe *probe = context;
    probe->niceness = getpriority(PRIO_PROCESS, 0);
    sem_post(&probe->is_taken);
}

static void wait_for(void *semaphore)
{
    sem_wait(semaphore);
}

static void dawdle(void *context)
{
    (void)context;
    clock_sleep(50 * MILLISECOND);
}

TEST(a_thread_that_is_slow_for_other_reasons_loses_nothing)
{
    int fd = memfd_create("trace", 0);
    struct trace_output *output = create(fd);
    trace_output_then(output, dawdle, NULL);
    deliver(output, (size_t)8 * QUEUE_SIZE);
    assert_null(trace_output_limit_reached(output));
    assert_int_equal(trace_output_finish(output), 0);
    assert_int_equal(lseek(fd, 0, SEEK_END), 8 * QUEUE_SIZE);
    trace_output_destroy(output);
    close(fd);
}

TEST(a_thread_that_is_far_behind_gets_the_usual_priority_back)
{
    int fd = memfd_create("trace", 0), usual = getpriority(PRIO_PROCESS, 0);
    struct trace_output *output = create(fd);
    struct priority_probe probe = {.niceness = usual};
    sem_t may_go_on;
    sem_init(&probe.is_taken, 0, 0);
    sem_init(&may_go_on, 0, 0);
    /* It lowers its priority when it first finds nothing to do. */
    while (probe.niceness == usual && usual < PRIO_MAX - 1) {
        clock_sleep(MILLISECOND);
        trace_output_then(output, take_priority, &probe);
        sem_wait(&probe.is_taken);
    }
    trace_output_then(output, wait_for, &may_go_on);
    deliver(output, QUEUE_SIZE / 2);
    trace_output_then(output, take_priority, &probe);
    sem_post(&may_go_on);
    assert_int_equal(trace_output_finish(output), 0);
    assert_int_equal(probe.niceness, usual);
    assert_int_equal(lseek(fd, 0, SEEK_END), QUEUE_SIZE / 2);
    trace_output_destroy(output);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_is_slow_for_other_reasons_loses_nothing),
        cmocka_unit_test(a_thread_that_is_far_behind_gets_the_usual_priority_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
