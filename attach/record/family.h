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
    bool has_successor; /* Its process has since begun another recording. */
};

struct family {
    struct recording_setup shared; /* What all its recordings have in common. */
    pid_t pid;
    uint64_t start_time;
    int listener;
    ARRAY(struct member) members; /* Those that have not ended. */
    ARRAY(struct doorkeeper *) doorkeepers;
    struct process named_process; /* These two wait here until the named process's recording takes them. */
    struct trace_file named_file;
    struct table traced_pids; /* A bit for each, by pid / 64. */
    struct table sightings;   /* By pid: where each living descendant stands. */
    uint64_t next_search;     /* Or 0. */
    bool is_being_run, is_stopping, has_been_live, has_started, has_failed;
    size_t trace_count, missed_count, problem_count;
    struct reply greeting; /* For the command that attached. */
    struct reply farewell; /* For the one that detaches. */
};

/* Opens the process and its file, and touches neither before family_attach(). */
struct family *family_prepare(const struct recording_setup *shared, pid_t pid);
void family_attach(struct family *family);

/* For our own child, which is yet to run its program and come to the lobby in that file. */
struct family *family_await(const struct recording_setup *shared, pid_t pid, const char *program, int lobby_file);
void family_destroy(struct family *family);

/* Takes the process and the channel, which is -1 to attach. A failure is noted in the farewell. */
void family_add(struct family *family, struct process *process, int channel);
bool family_has(const struct family *family, pid_t pid);

/* Counts a descendant that cannot be recorded, and says why. */
void family_note_miss(struct family *family, const struct error *error);

/* Takes note of recordings that have begun or ended, and looks for new descendants. */
void family_tend(struct family *family);

bool family_is_starting(const struct family *family);
bool family_is_over(const struct family *family);

/* Completes the farewell of a family that is over. */
void family_conclude(struct family *family);

/* The family's own pid stands for all of its members. */
bool family_selects(const struct family *family, pid_t pid, const struct member *member);
void family_stop(struct family *family, pid_t pid, struct ending ending);
