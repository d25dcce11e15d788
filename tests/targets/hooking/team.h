/* Threads that exist before the attach, and do a piece of work together whenever they are told to. */
#pragma once

#include "tests/targets/hooking/common.h"

static pthread_barrier_t team_gate, team_meeting;
static void (*team_work)(size_t member);

static inline void team_meet(void)
{
    pthread_barrier_wait(&team_meeting);
}

static inline void *team_member(void *member)
{
    for (;;) {
        pthread_barrier_wait(&team_gate);
        team_work((size_t)member);
        pthread_barrier_wait(&team_gate);
    }
}

static inline void team_run(void)
{
    pthread_barrier_wait(&team_gate);
    team_work(0);
    pthread_barrier_wait(&team_gate);
}

/* The calling thread is member 0. */
static inline int team_serve(unsigned size, void (*work)(size_t member))
{
    team_work = work;
    pthread_barrier_init(&team_gate, NULL, size);
    pthread_barrier_init(&team_meeting, NULL, size);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 128 << 10);
    pthread_t thread;
    for (size_t member = 1; member < size; member++)
        REQUIRE(pthread_create(&thread, &attributes, team_member, (void *)member) == 0);
    return serve(team_run);
}
