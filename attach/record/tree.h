/* The sessions that one named process gives rise to: its own, and with --children those of its descendants. */
#pragma once

#include "attach/record/children/discovery.h"
#include "attach/record/control/reply.h"
#include "attach/record/session/session.h"

enum tree_phase {
    TREE_CONNECTING,      /* No session is live yet. */
    TREE_ADDING_CHILDREN, /* One is, and the descendants that were running already are being attached to. */
    TREE_RECORDING,       /* `start_reply` is complete. */
    TREE_ENDED,           /* So is `end_reply`. */
    TREE_FAILED,          /* The named process cannot be recorded, and `start_reply` says why. */
};

struct tree_member {
    pid_t pid;
    char *path;
    struct session *session;
    int control_socket; /* Or -1. That of the named process is the tree's. */
    bool is_named, is_announced;
    bool has_successor;  /* Its process has since begun another session. */
    size_t number;       /* In the order in which the tree's sessions started. */
    size_t closes_after; /* The sessions below this number must have started first. 0 until it awaits closing. */
};

struct process_tree {
    const struct session_context *context;
    enum tree_phase phase;
    bool is_asked_to_stop;
    pid_t pid;
    uint64_t start_time;
    int control_socket;

    struct process named_process; /* These two wait here until the named process's session takes them. */
    struct trace_file named_file;
    ARRAY(struct tree_member) members; /* The sessions that have not ended. */
    struct discovery discovery;
    struct table traced_pids; /* A bit for each, by pid / 64. */
    ARRAY(char *) marks;      /* Which later traces begin with. */

    struct tree_counts {
        size_t sessions, traces, problems;
        size_t large_children;   /* Of the sessions that have ended. */
        size_t missed_in_traces; /* The most missed descendants that a trace has been told of. */
    } counts;
    struct reply start_reply; /* For the command that attached. */
    struct reply end_reply;   /* For the one that detaches. */
};

/* Opens the process and its file, and touches neither before tree_attach(). */
struct process_tree *tree_prepare(const struct session_context *context, pid_t pid);
void tree_attach(struct process_tree *tree);

/* For our own child, which is yet to run its program and offer its channel on the page in that file. */
struct process_tree *tree_await(const struct session_context *context, pid_t pid, const char *program, int offer_file);
void tree_destroy(struct process_tree *tree);

/* Takes those of the offers that are for this tree. */
void tree_take_offers(struct process_tree *tree, const struct channel_offer *offers, size_t count);

/* Takes note of sessions that have begun or ended, looks for new descendants, and moves on to the next phase. */
void tree_update(struct process_tree *tree);

/* Whether it has ended or failed, and has no session left. */
bool tree_is_over(const struct process_tree *tree);

/* The tree's own pid stands for all of its members. */
bool tree_selects(const struct process_tree *tree, pid_t pid, const struct tree_member *member);
void tree_stop(struct process_tree *tree, pid_t pid, struct ending ending);
void tree_mark(struct process_tree *tree, pid_t pid, const char *label);
