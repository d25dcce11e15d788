#include "attach/record/descendants.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"
#include "attach/record/channel_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define SEARCH_INTERVAL (100 * MILLISECOND)

enum standing {
    SIGHTED_NOW,
    SIGHTED_AS_FORK, /* It has its parent's hooks, and comes with its first allocation. */
    SIGHTED_AND_DUE, /* It is attached to at the next search, unless it has come by then. */
    SIGHTED_AND_TRIED,
};

/* A pid's value in the table has its start time above these bits, so a stranger who gets the pid is left alone. */
enum { STANDING_BITS = 2 };

static enum standing standing_of(uint64_t sighting)
{
    return (enum standing)(sighting & ((1 << STANDING_BITS) - 1));
}

static bool is_expected(const struct table_entry *entry)
{
    return entry->key && standing_of(entry->value) != SIGHTED_AND_TRIED;
}

static void note(struct family *family, pid_t pid, uint64_t start_time, enum standing standing)
{
    bool added;
    struct table_entry *entry = xchecked(table_insert(&family->sightings, (uint64_t)pid, &added));
    entry->value = start_time << STANDING_BITS | standing;
}

/* Returns whether the pid is the visitor's. */
static bool admit_as(struct family *family, pid_t pid, int descriptor)
{
    struct process process;
    struct error error;
    if (pid <= 0 || !process_open(&process, pid, &error))
        return false;
    /* The claim is believed only of a process that really has a channel on offer. */
    int channel = process_open_descriptor(&process, descriptor);
    bool is_wanted = !family->is_stopping &&
                     (family->shared.options->settings.children || (pid == family->pid && family->named_file.path));
    bool is_waiting = channel >= 0 && channel_file_answer(channel, is_wanted);
    if (is_waiting && is_wanted) {
        note(family, pid, process.start_time, SIGHTED_AND_TRIED);
        family_add(family, &process, channel);
    } else {
        close(channel);
        process_close(&process);
    }
    return is_waiting;
}

static void list_descendants(const struct family *family, pid_array *descendants)
{
    for (size_t i = 0; i < family->members.count; i++) {
        const struct member *member = &family->members.items[i];
        size_t known = 0;
        while (known < descendants->count && descendants->items[known] != member->pid)
            known++;
        if (known == descendants->count)
            process_list_descendants(recording_process(member->recording), descendants);
    }
}

/* A relative in a pid namespace below ours. */
struct alias {
    pid_t pid, own_pid;
};

typedef ARRAY(struct alias) alias_array;

static alias_array find_aliases(const struct family *family)
{
    pid_array relatives = {0};
    alias_array aliases = {0};
    list_descendants(family, &relatives);
    for (size_t i = 0; i < family->members.count; i++)
        ARRAY_PUSH(&relatives, family->members.items[i].pid);
    for (size_t i = 0; i < relatives.count; i++) {
        char *status = procfs_read(AT_FDCWD, "/proc/%d/status", relatives.items[i]);
        struct alias alias = {relatives.items[i], (pid_t)procfs_number(status, "NSpid", UINT_MAX)};
        if (alias.own_pid && alias.own_pid != alias.pid)
            ARRAY_PUSH(&aliases, alias);
        free(status);
    }
    free(relatives.items);
    return aliases;
}

/* It has tired of waiting. Its claim alone is no reason to attach to a pid that no search has found. */
static void notice_departure(struct family *family, pid_t pid)
{
    const struct table_entry *known = pid > 0 ? table_find(&family->sightings, (uint64_t)pid) : NULL;
    if (known)
        note(family, pid, known->value >> STANDING_BITS, SIGHTED_AND_DUE);
    else
        family->missed_count++;
}

void descendants_admit(struct family *family, const struct visitor *visitors, size_t count)
{
    alias_array aliases = {0};
    bool has_aliases = false;
    for (const struct visitor *visitor = visitors; visitor < visitors + count; visitor++) {
        if (visitor->family != family->pid || admit_as(family, visitor->own_pid, visitor->descriptor))
            continue;
        if (!has_aliases)
            aliases = find_aliases(family);
        has_aliases = true;
        bool is_found = false;
        for (size_t i = 0; i < aliases.count && !is_found; i++)
            is_found = aliases.items[i].own_pid == visitor->own_pid &&
                       admit_as(family, aliases.items[i].pid, visitor->descriptor);
        if (!is_found && !family->is_stopping && family->next_search)
            notice_departure(family, visitor->own_pid);
    }
    free(aliases.items);
}

/* Attaches to it, unless it is going to come by itself. */
static enum standing approach(struct family *family, pid_t pid, const struct task_stat *stat, enum standing standing)
{
    /* Our own commands are among the descendants of a shell that records itself. */
    if (standing == SIGHTED_AND_TRIED || pid == getpid() || strcmp(stat->name, "heapattach") == 0 ||
        family_has(family, pid))
        return SIGHTED_AND_TRIED;
    bool may_be_hooked = (stat->flags & TASK_FORKED_WITHOUT_EXEC) && family->has_started && standing != SIGHTED_AND_DUE;
    if (may_be_hooked && (standing == SIGHTED_AS_FORK || family->is_being_run))
        return SIGHTED_AS_FORK;
    if (family->is_being_run && standing != SIGHTED_AND_DUE)
        return SIGHTED_AND_DUE;
    struct process process;
    struct error error;
    if (!process_open(&process, pid, &error)) {
        process_add_context(&process, "cannot attach to", &error);
        family_note_miss(family, &error);
    } else if (may_be_hooked && injection_find(&process).channel) {
        process_close(&process);
        return SIGHTED_AS_FORK;
    } else {
        family_add(family, &process, -1);
    }
    return SIGHTED_AND_TRIED;
}

/* The sighting is 0 for a pid that is new. One that is not known to be a descendant must still be the same process. */
static void consider(struct family *family, pid_t pid, uint64_t sighting, bool is_descendant)
{
    char path[32];
    struct task_stat stat;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    bool is_there = procfs_read_stat(AT_FDCWD, path, &stat) && (stat.state != 'Z' || is_descendant);
    bool is_same = is_there && stat.start_time == sighting >> STANDING_BITS;
    if (is_same || (is_there && is_descendant))
        note(family, pid, stat.start_time, approach(family, pid, &stat, is_same ? standing_of(sighting) : SIGHTED_NOW));
    family->missed_count += !is_same && standing_of(sighting) == SIGHTED_AND_DUE;
}

static void close_empty_lobbies(struct family *family)
{
    struct doorkeeper **doorkeepers = family->doorkeepers.items;
    for (size_t i = family->doorkeepers.count; i-- > 0 && !family->is_being_run;) {
        if (!doorkeeper_is_needed(doorkeepers[i])) {
            doorkeeper_destroy(doorkeepers[i]);
            doorkeepers[i] = doorkeepers[--family->doorkeepers.count];
        }
    }
}

void descendants_search(struct family *family)
{
    pid_array descendants = {0};
    list_descendants(family, &descendants);
    /* Only the living are carried over, so the table stays small and a reused pid starts afresh. */
    struct table before = family->sightings;
    family->sightings = (struct table){0};
    for (size_t i = 0; i < descendants.count; i++) {
        const struct table_entry *known = table_find(&before, (uint64_t)descendants.items[i]);
        consider(family, descendants.items[i], known ? known->value : 0, true);
    }
    /* Those that are still expected are followed after their parents have gone. */
    for (const struct table_entry *old = before.entries; before.count && old < before.entries + before.capacity; old++)
        if (is_expected(old) && !table_find(&family->sightings, old->key))
            consider(family, (pid_t)old->key, old->value, false);
    table_deinit(&before);
    free(descendants.items);
    close_empty_lobbies(family);
    family->next_search = clock_now() + SEARCH_INTERVAL;
}

void descendants_follow_exec(struct family *family, const struct process *process)
{
    if (family->is_being_run)
        note(family, process->pid, process->start_time, SIGHTED_AND_DUE);
    else
        consider(family, process->pid, process->start_time << STANDING_BITS | SIGHTED_AND_DUE, false);
}

bool descendants_may_come(const struct family *family)
{
    for (size_t i = 0; i < family->doorkeepers.count; i++)
        if (doorkeeper_is_needed(family->doorkeepers.items[i]))
            return true;
    for (size_t i = 0; i < family->sightings.capacity; i++)
        if (is_expected(&family->sightings.entries[i]))
            return true;
    return family->is_being_run;
}
