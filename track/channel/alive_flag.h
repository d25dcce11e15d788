/*
 * How each side of a channel knows that the other is still there. The reader holds a flag in a shared word, which the
 * kernel itself clears when the holder is killed. The target holds a lock on the file, which ends with its mappings.
 */
#pragma once

#include "track/base/system.h"

#include <fcntl.h>
#include <linux/futex.h>

/* The robust futex list stays in private memory: a pthread mutex would keep its links where the target can write. */
struct alive_flag {
    struct robust_list_head head;
    struct robust_list entry;
    _Atomic uint32_t *word;
};

/* A thread holds one such flag at most, and no robust mutex from then on. */
static inline void alive_flag_hold(struct alive_flag *alive_flag, _Atomic uint32_t *word)
{
    alive_flag->word = word;
    alive_flag->entry.next = &alive_flag->head.list;
    alive_flag->head = (struct robust_list_head){
        .list.next = &alive_flag->entry,
        .futex_offset = (long)((uintptr_t)word - (uintptr_t)&alive_flag->entry),
    };
    SYSCALL(SYS_set_robust_list, &alive_flag->head, sizeof alive_flag->head);
    *word = (uint32_t)SYSCALL(SYS_gettid);
}

static inline void alive_flag_release(struct alive_flag *alive_flag)
{
    *alive_flag->word = 0;
    SYSCALL(SYS_set_robust_list, NULL, sizeof alive_flag->head);
}

/* Takes a lock that lasts for as long as any process has the descriptor, or a mapping that was made from it. */
static inline void alive_flag_tie_to_mappings(long fd)
{
    SYSCALL(SYS_fcntl, fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
}

/* The descriptor is the same file, opened separately. */
static inline bool alive_flag_has_mappings(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    return SYSCALL(SYS_fcntl, fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static inline bool alive_flag_is_held(const _Atomic uint32_t *word)
{
    return *word & FUTEX_TID_MASK;
}
