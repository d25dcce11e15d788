/*
 * Finds the descendants that are to be recorded. A forked child, or a program that `run` preloads, offers its channel
 * by itself. Any other has to be searched for, and is then attached to.
 */
#pragma once

#include "attach/process/process.h"
#include "attach/record/children/offer_listener.h"
#include "track/base/table.h"

typedef ARRAY(const struct process *) process_list;

struct found_process {
    struct process process;
    int channel; /* The one that it offers, or -1 to attach. */
};

/* All zeroes but for `is_launched` is a new one. */
struct discovery {
    bool is_launched; /* By `run`, so new programs preload the library. */
    ARRAY(struct offer_listener *) listeners;
    struct table sightings; /* By pid: where each living descendant stands. */
    uint64_t next_search;
    size_t known_count;  /* Of all the descendants that got a trace or count as missed, or are about to. */
    size_t missed_count; /* Of those that cannot be recorded, or have ended before they could be. */

    /* The caller takes these, and empties the arrays. */
    ARRAY(struct found_process) found;
    ARRAY(struct error) errors;
};

void discovery_deinit(struct discovery *discovery);

enum offer_policy { ACCEPT_NONE, ACCEPT_ROOT, ACCEPT_ALL };

/* Takes those of the offers that are for the tree of `root`. `recorded` are its processes that have a session. */
void discovery_take_offers(struct discovery *discovery, pid_t root, enum offer_policy policy,
                           const process_list *recorded, const struct channel_offer *offers, size_t count);

/* With `forks_have_hooks`, a fork is expected to offer its channel. One from before the attach never will. */
void discovery_search(struct discovery *discovery, const process_list *recorded, bool forks_have_hooks);

/* For a process whose session has ended because it ran another program. */
void discovery_follow_exec(struct discovery *discovery, const process_list *recorded, const struct process *process);

/* Counts the programs that were still awaited as missed. */
void discovery_give_up(struct discovery *discovery);

/* At a recording's end: counts as missed the living descendants that have no trace yet, but have grown. */
void discovery_stop(struct discovery *discovery, const process_list *recorded);

/* How many of those in `known_count` have gone since. */
size_t discovery_count_gone(const struct discovery *discovery, pid_t root);

/* Whether a process that has no session may still get one. */
bool discovery_expects_more(const struct discovery *discovery);
