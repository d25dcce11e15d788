/* What the heapattach command asks of the library, on a thread that it has borrowed from the target. */
#pragma once

#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* The names of the memfds, as /proc/PID/maps and /proc/PID/fd show them after "/memfd:". */
#define LIBRARY_MEMFD_NAME "libheapattach.so"
#define CHANNEL_MEMFD_NAME "heapattach"

enum control_operation {
    /* Creates and maps the channel. Returns its descriptor, which the caller closes in the target. */
    CONTROL_OPEN,
    /* Maps the pads of the channel's entry plan, and makes the wide stores. The caller then writes the single bytes. */
    CONTROL_PREPARE_ENTRIES,
    /* Installs the other hooks. The caller has filled in the channel's settings. */
    CONTROL_START,
    /* Restores every slot and wide store, and releases the channel, unless a live recorder still has it on. */
    CONTROL_STOP,
};

/*
 * The caller holds the loader's load lock. Returns a negative errno on failure: EPROTO for impossible settings, EBUSY
 * while a live recorder has the channel, EPERM if the process has put itself in a sandbox, ENOMEM near its limit on
 * address space or data, and EAGAIN when another thread is in the way and the call should be repeated. It keeps errno
 * and a pending dlerror, allocates nothing, uses under 4 KiB of stack, and takes no lock of the loader's.
 *
 * `may_write_code` says whether the thread survives an attempt to make code writable, which a wide store needs.
 *
 * The number in its name changes with the layout of anything that the command and the library share. A command thus
 * overlooks the library of another version, and loads its own beside it.
 */
#define CONTROL_SYMBOL "heapattach_control_3"
long heapattach_control(long operation, long may_write_code) __asm__(CONTROL_SYMBOL);

/* The library's struct entry_patches. */
#define PATCHES_SYMBOL CONTROL_SYMBOL "_patches"

/* The system calls that the library makes while it records, and those that it makes besides to open a channel. */
#define RECORDING_SYSCALLS                                                                                             \
    SYS_mmap, SYS_munmap, SYS_mprotect, SYS_madvise, SYS_futex, SYS_getpid, SYS_gettid, SYS_prctl, SYS_rt_sigprocmask, \
        SYS_clock_gettime, SYS_munlock, SYS_tgkill, SYS_prlimit64, SYS_mremap
#define OPENING_SYSCALLS SYS_memfd_create, SYS_ftruncate, SYS_fcntl, SYS_close

/* All that it passes to mmap and mprotect while it records. To hook entries, it maps code as the loader does. */
#define LIBRARY_PROTECTIONS PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE

/*
 * What `heapattach run` tells a preloaded library. The first holds the path of the offer page. If the second is set,
 * the library takes itself out of the environment, and the value is the user's own "LD_PRELOAD=..." or empty.
 */
#define OFFER_PAGE_VARIABLE "HEAPATTACH_LOBBY"
#define RESTORE_VARIABLE "HEAPATTACH_RESTORE"
#define OFFER_PAGE_MEMFD_NAME "offers-to-heapattach"
