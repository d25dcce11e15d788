#include "attach/record/children/discovery.h"
#include "attach/process/descriptor.h"

#include "attach/base/clock.h"
#include "attach/process/descendants.h"
#include "attach/ptrace/injection.h"
#include "attach/record/common/channel_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SEARCH_INTERVAL (100 * MILLISECOND)

enum standing {
    SIGHTED_NOW,
    SIGHTED_AS_FORK, /* It has its parent's hooks, and makes its offer at its first allocation. */
    SIGHTED_AND_DUE, /* It is attached to at the next search, unless it has made an offer by then. */
    SIGHTED_AND_TRIED,
};

/* A pid's value in the table has its start time above these bits, so a stranger who gets the pid is left alone. */
enum { STANDING_BITS = 2 };

/* One pass over some descendants. */
struct discovery_pass {
    struct discovery *discovery;
    const process_list *recorded;
    bool forks_have_hooks;
};

static enum standing standing_of(uint64_t sighting)
{
    return (enum standing)(sighting & ((1 << STANDING_BITS) - 1));
}

static bool is_expected(const struct table_entry *entry)
{
    return entry->key && standing_of(entry->value) != SIGHTED_AND_TRIED;
}

/* It gets a trace or counts as missed. A fork that makes no offer does neither, whatever it goes on to run. */
static bool is_accounted_for(enum standing standing)
{
    return standing >= SIGHTED_AND_DUE;
}

static void note(struct discovery *discovery, pid_t pid, uint64_t start_time, enum standing standing)
{
    bool added;
    struct table_entry *entry = xchecked(table_insert(&discovery->sightings, (uint64_t)pid, &added));
    entry->value = start_time << STANDING_BITS | standing;
}

void discovery_deinit(struct discovery *discovery)
{
    for (size_t i = 0; i < discovery->listeners.count; i++)
        offer_listener_destroy(discovery->listeners.items[i]);
    free(discovery->listeners.items);
    table_deinit(&discovery->sightings);
    free(discovery->found.items);
    free(discovery->errors.items);
}

/* Returns whether the offer is that of the process with this pid. */
static bool take_offer_of(struct discovery *discovery, pid_t pid, int descriptor, pid_t root, enum offer_policy policy)
{
    struct process process;
    struct error error;
    if (pid <= 0 || !process_open(&process, pid, &error))
        return false;
    /* The claim is believed only of a process that really has a channel on offer. */
    int channel = descriptor_open_memfd(&process, descriptor);
    bool is_wanted = policy == ACCEPT_ALL || (policy == ACCEPT_ROOT && pid == root);
    bool is_waiting = channel >= 0 && channel_file_answer(channel, is_wanted);
    if (is_waiting && is_wanted) {
        const struct table_entry *known = table_find(&discovery->sightings, (uint64_t)pid);
        discovery->known_count += pid != root && !(known && is_accounted_for(standing_of(known->value)));
        note(discovery, pid, process.start_time, SIGHTED_AND_TRIED);
        ARRAY_PUSH(&discovery->found, (struct found_process){process, channel});
    } else {
        close(channel);
        process_close(&process);
    }
    return is_waiting;
}

static void list_descendants(const process_list *recorded, pid_array *descendants)
{
    for (size_t i = 0; i < recorded->count; i++) {
        size_t known = 0;
        while (known < descendants->count && descendants->items[known] != recorded->items[i]->pid)
            known++;
        if (known == descendants->count)
            process_list_descendants(recorded->items[i], descendants);
    }
}

/* A relative in a pid namespace below ours. */
struct pid_alias {
    pid_t pid, own_pid;
};

typedef ARRAY(struct pid_alias) alias_array;

static alias_array find_aliases(const process_list *recorded)
{
    pid_array relatives = {0};
    alias_array aliases = {0};
    list_descendants(recorded, &relatives);
    for (size_t i = 0; i < recorded->count; i++)
        ARRAY_PUSH(&relatives, recorded->items[i]->pid);
    for (size_t i = 0; i < relatives.count; i++) {
        char *status = procfs_read(AT_FDCWD, "/proc/%d/status", relatives.items[i]);
        struct pid_alias alias = {relatives.items[i], (pid_t)procfs_number(status, "NSpid", UINT_MAX)};
        if (alias.own_pid && alias.own_pid != alias.pid)
            ARRAY_PUSH(&aliases, alias);
        free(status);
    }
    free(relatives.items);
    return aliases;
}

/* The process has stopped waiting. Its claim alone is no reason to attach to a pid that no search has found. */
static void note_withdrawn_offer(struct discovery *discovery, pid_t pid)
{
    const struct table_entry *known = pid > 0 ? table_find(&discovery->sightings, (uint64_t)pid) : NULL;
    if (known) {
        discovery->known_count += !is_accounted_for(standing_of(known->value));
        note(discovery, pid, known->value >> STANDING_BITS, SIGHTED_AND_DUE);
    } else {
        discovery->known_count++;
        discovery->missed_count++;
    }
}

void discovery_take_offers(struct discovery *discovery, pid_t root, enum offer_policy policy,
                           const process_list *recorded, const struct channel_offer *offers, size_t count)
{
    alias_array aliases = {0};
    bool has_aliases = false;
    for (const struct channel_offer *offer = offers; offer < offers + count; offer++) {
        if (offer->tree != root || take_offer_of(discovery, offer->own_pid, offer->descriptor, root, policy))
            continue;
        if (!has_aliases)
            aliases = find_aliases(recorded);
        has_aliases = true;
        bool is_found = false;
        for (size_t i = 0; i < aliases.count && !is_found; i++)
            is_found = aliases.items[i].own_pid == offer->own_pid &&
                       take_offer_of(discovery, aliases.items[i].pid, offer->descriptor, root, policy);
        if (!is_found && policy == ACCEPT_ALL)
            note_withdrawn_offer(discovery, offer->own_pid);
    }
    free(aliases.items);
}

static bool is_recorded(const process_list *recorded, pid_t pid)
{
    for (size_t i = 0; i < recorded->count; i++)
        if (recorded->items[i]->pid == pid)
            return true;
    return false;
}

/* Our own commands are among the descendants of a shell that records itself. */
static bool is_ours(pid_t pid, const struct task_stat *stat)
{
    return pid == getpid() || strcmp(stat->name, "heapattach") == 0;
}

/* Has the process attached to, unless it is going to make an offer. Returns where it then stands. */
static enum standing decide(const struct discovery_pass *pass, pid_t pid, const struct task_stat *stat,
                            enum standing standing)
{
    struct discovery *discovery = pass->discovery;
    if (standing == SIGHTED_AND_TRIED || is_ours(pid, stat) || is_recorded(pass->recorded, pid))
        return SIGHTED_AND_TRIED;
    bool may_be_hooked =
        (stat->flags & TASK_FORKED_WITHOUT_EXEC) && pass->forks_have_hooks && standing != SIGHTED_AND_DUE;
    if (may_be_hooked && (standing == SIGHTED_AS_FORK || discovery->is_launched))
        return SIGHTED_AS_FORK;
    if (discovery->is_launched && standing != SIGHTED_AND_DUE)
        return SIGHTED_AND_DUE;
    struct process process;
    struct error error;
    if (!process_open(&process, pid, &error)) {
        process_add_context(&process, "cannot attach to", &error);
        ARRAY_PUSH(&discovery->errors, error);
        discovery->missed_count++;
    } else if (may_be_hooked && injection_find(&process).channel) {
        process_close(&process);
        return SIGHTED_AS_FORK;
    } else {
        ARRAY_PUSH(&discovery->found, (struct found_process){process, -1});
    }
    return SIGHTED_AND_TRIED;
}

/* The sighting is 0 for a pid that is new. One that is not known to be a descendant must still be the same process. */
static void consider(const struct discovery_pass *pass, pid_t pid, uint64_t sighting, bool is_descendant)
{
    struct task_stat stat;
    bool is_there = descendant_read_stat(pid, &stat) && (stat.state != 'Z' || is_descendant);
    bool is_same = is_there && stat.start_time == sighting >> STANDING_BITS;
    if (is_same || (is_there && is_descendant)) {
        enum standing before = is_same ? standing_of(sighting) : SIGHTED_NOW, now = decide(pass, pid, &stat, before);
        note(pass->discovery, pid, stat.start_time, now);
        pass->discovery->known_count += is_accounted_for(now) && !is_accounted_for(before);
    }
    pass->discovery->missed_count += !is_same && standing_of(sighting) == SIGHTED_AND_DUE;
}

static void close_unused_listeners(struct discovery *discovery)
{
    struct offer_listener **listeners = discovery->listeners.items;
    for (size_t i = discovery->listeners.count; i-- > 0 && !discovery->is_launched;) {
        if (!offer_listener_is_needed(listeners[i])) {
            offer_listener_destroy(listeners[i]);
            listeners[i] = listeners[--discovery->listeners.count];
        }
    }
}

void discovery_search(struct discovery *discovery, const process_list *recorded, bool forks_have_hooks)
{
    const struct discovery_pass pass = {discovery, recorded, forks_have_hooks};
    pid_array descendants = {0};
    list_descendants(recorded, &descendants);
    /* Only the living are carried over, so the table stays small and a reused pid starts afresh. */
    struct table before = discovery->sightings;
    discovery->sightings = (struct table){0};
    for (size_t i = 0; i < descendants.count; i++) {
        const struct table_entry *known = table_find(&before, (uint64_t)descendants.items[i]);
        consider(&pass, descendants.items[i], known ? known->value : 0, true);
    }
    /* Those that are still expected are followed after their parents have gone. */
    for (const struct table_entry *old = before.entries; before.count && old < before.entries + before.capacity; old++)
        if (is_expected(old) && !table_find(&discovery->sightings, old->key))
            consider(&pass, (pid_t)old->key, old->value, false);
    table_deinit(&before);
    free(descendants.items);
    close_unused_listeners(discovery);
    discovery->next_search = clock_now() + SEARCH_INTERVAL;
}

void discovery_follow_exec(struct discovery *discovery, const process_list *recorded, const struct process *process)
{
    if (discovery->is_launched)
        note(discovery, process->pid, process->start_time, SIGHTED_AND_DUE);
    else
        consider(&(struct discovery_pass){discovery, recorded, true}, process->pid,
                 process->start_time << STANDING_BITS | SIGHTED_AND_DUE, false);
}

void discovery_give_up(struct discovery *discovery)
{
    for (size_t i = 0; i < discovery->sightings.capacity; i++) {
        struct table_entry *entry = &discovery->sightings.entries[i];
        if (entry->key && standing_of(entry->value) == SIGHTED_AND_DUE) {
            entry->value |= SIGHTED_AND_TRIED;
            discovery->missed_count++;
        }
    }
}

void discovery_stop(struct discovery *discovery, const process_list *recorded)
{
    pid_array descendants = {0};
    list_descendants(recorded, &descendants);
    for (size_t i = 0; i < descendants.count; i++) {
        pid_t pid = descendants.items[i];
        const struct table_entry *known = table_find(&discovery->sightings, (uint64_t)pid);
        struct task_stat stat;
        discovery->missed_count += (!known || is_expected(known)) && !is_recorded(recorded, pid) &&
                                   descendant_read_stat(pid, &stat) && !is_ours(pid, &stat) &&
                                   descendant_notable_growth(pid);
    }
    free(descendants.items);
}

size_t discovery_count_gone(const struct discovery *discovery, pid_t root)
{
    size_t count = discovery->known_count;
    for (size_t i = 0; i < discovery->sightings.capacity && count; i++) {
        const struct table_entry *entry = &discovery->sightings.entries[i];
        struct task_stat stat;
        count -= entry->key && (pid_t)entry->key != root && is_accounted_for(standing_of(entry->value)) &&
                 descendant_read_stat((pid_t)entry->key, &stat) && stat.start_time == entry->value >> STANDING_BITS;
    }
    return count;
}

bool discovery_expects_more(const struct discovery *discovery)
{
    for (size_t i = 0; i < discovery->listeners.count; i++)
        if (offer_listener_is_needed(discovery->listeners.items[i]))
            return true;
    for (size_t i = 0; i < discovery->sightings.capacity; i++)
        if (is_expected(&discovery->sightings.entries[i]))
            return true;
    return discovery->is_launched;
}
