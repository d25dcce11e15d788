/* The recordings that one named process gives rise to: its own, and with --children those of its descendants. */
#pragma once

#include "attach/record/recording.h"
#include "attach/record/reply.h"

struct member {
    pid_t pid;
    char *path;
    struct recording *recording;
    int listener; /* Or -1. That of the named process is the family's. */
    bool is_named, has_been_live;
};

struct family {
    struct recording_setup shared; /* What all its recordings have in common. */
    pid_t pid;
    uint64_t start_time;
    int listener;
    ARRAY(struct member) members; /* Those that have not ended. */
    struct doorkeeper *doorkeeper;
    struct trace_file awaited_file; /* For a program that is being started. */
    struct table seen;              /* By pid: what has been tried with a descendant. */
    uint64_t next_search;
    bool is_being_run, is_stopping, has_started, has_failed;
    size_t trace_count;
    struct reply greeting; /* For the command that attached. */
    struct reply farewell; /* For the one that detaches. */
};

struct family *family_attach(const struct recording_setup *shared, pid_t pid);

/* For our own child, which is yet to run its program and come to the lobby in that file. */
struct family *family_await(const struct recording_setup *shared, pid_t pid, const char *program, int lobby_file);
void family_destroy(struct family *family);

void family_admit(struct family *family, struct visitor visitor);

/* Takes note of recordings that have begun or ended, and looks for new descendants. */
void family_tend(struct family *family);

bool family_is_starting(const struct family *family);
bool family_is_over(const struct family *family);

/* The family's own pid stands for all of its members. */
bool family_selects(const struct family *family, pid_t pid, const struct member *member);
void family_stop(struct family *family, pid_t pid, struct ending ending);
