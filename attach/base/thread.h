/* Starts the command's threads. A recorder has some for each of hundreds of processes, so their stacks are small. */
#pragma once

#include <pthread.h>
#include <sys/resource.h>

enum {
    THREAD_STACK = 512 << 10,
    THREAD_STACK_FOR_NAMES = 4 << 20, /* The demangler and the readers of debug information recurse deeply. */
};

/* Returns 0 or an errno. */
static inline int thread_start(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *context)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    int failure = pthread_create(thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    return failure;
}

/* For a thread whose work can wait. Where processors are short, the target and its channel come first. */
static inline void thread_lower_priority(void)
{
    enum { NICENESS = 10 };
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
}
