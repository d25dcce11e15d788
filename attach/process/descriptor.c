#include "attach/process/descriptor.h"

#include "attach/base/clock.h"
#include "attach/process/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/major.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <termios.h>
#include <unistd.h>

/* Whether the process is in the same control group as we are, for a controller of the first version. */
static bool shares_control_group(const struct process *process, const char *controller)
{
    char *theirs = procfs_read(process->directory, "cgroup"), *ours = procfs_read(AT_FDCWD, "/proc/self/cgroup");
    const char *their_line = theirs ? strstr(theirs, controller) : NULL;
    const char *our_line = ours ? strstr(ours, controller) : NULL;
    bool is_shared = !their_line || (our_line && strncmp(their_line, our_line, strcspn(our_line, "\n") + 1) == 0);
    free(theirs);
    free(ours);
    return is_shared;
}

/* Needs Linux 5.6. */
static int copy_descriptor(const struct process *process, int descriptor)
{
    int handle = (int)syscall(SYS_pidfd_open, process->pid, 0);
    if (handle < 0)
        return -1;
    /* The pid was still the process's own when it was opened. */
    int copy = process_state(process) == PROCESS_RUNNING ? (int)syscall(SYS_pidfd_getfd, handle, descriptor, 0) : -1;
    close(handle);
    return copy;
}

/* Copying a socket moves it to the network class and priority of whoever takes it. */
static int copy_harmlessly(const struct process *process, int descriptor)
{
    bool is_harmless = shares_control_group(process, "net_cls") && shares_control_group(process, "net_prio");
    return is_harmless ? copy_descriptor(process, descriptor) : -1;
}

static int open_in_proc(const struct process *process, int descriptor)
{
    char name[32];
    snprintf(name, sizeof name, "fd/%d", descriptor);
    return process_open_entry(process, name, O_PATH);
}

/* An O_PATH handle or a copy of the descriptor, whichever we may have. */
static int open_handle(const struct process *process, int descriptor)
{
    int handle = open_in_proc(process, descriptor);
    if (handle >= 0 || errno != EACCES)
        return handle;
    handle = copy_descriptor(process, descriptor);
    errno = EACCES;
    return handle;
}

int descriptor_open_memfd(const struct process *process, int descriptor)
{
    /* The process could put any file at that number, and we would write to it with our privileges. */
    int handle = open_handle(process, descriptor);
    if (handle < 0)
        return -1;
    char *path = procfs_descriptor_path(handle);
    struct stat file;
    bool is_memfd = path && strncmp(path, "/memfd:", strlen("/memfd:")) == 0 && fstat(handle, &file) == 0 &&
                    S_ISREG(file.st_mode) && file.st_nlink == 0;
    free(path);
    if (is_memfd)
        return procfs_reopen(handle, O_RDWR);
    close(handle);
    errno = EBADF;
    return -1;
}

int descriptor_read_flags(const struct process *process, int descriptor)
{
    char name[32];
    snprintf(name, sizeof name, "fdinfo/%d", descriptor);
    char *details = procfs_read_descriptor(process_open_entry(process, name, O_RDONLY), NULL);
    int flags = (int)strtol(procfs_field(details, "flags"), NULL, 8);
    free(details);
    return flags;
}

bool descriptor_read_kind(const struct process *process, int descriptor, struct descriptor_kind *kind)
{
    int handle = open_in_proc(process, descriptor);
    bool is_copy = handle < 0 && errno == EACCES;
    if (is_copy)
        handle = copy_harmlessly(process, descriptor);
    if (handle < 0)
        return false;
    /* Asking the server of a network file system could block us, and with us a stopped thread. */
    struct statx file = {0};
    statx(handle, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_SIZE, &file);
    unsigned driver = S_ISCHR(file.stx_mode) ? file.stx_rdev_major : 0;
    *kind =
        (struct descriptor_kind){.mode = file.stx_mode,
                                 .device = makedev(file.stx_rdev_major, file.stx_rdev_minor),
                                 .size = file.stx_size,
                                 .flags = is_copy ? fcntl(handle, F_GETFL) : descriptor_read_flags(process, descriptor),
                                 .is_terminal = driver == TTY_MAJOR || driver == TTYAUX_MAJOR ||
                                                driver - UNIX98_PTY_SLAVE_MAJOR < UNIX98_PTY_MAJOR_COUNT};
    close(handle);
    return true;
}

static int read_number(int socket, int option)
{
    int value = 0;
    getsockopt(socket, SOL_SOCKET, option, &value, &(socklen_t){sizeof value});
    return value;
}

static uint64_t read_timeout(int socket, int option)
{
    struct timeval value = {0};
    getsockopt(socket, SOL_SOCKET, option, &value, &(socklen_t){sizeof value});
    return (uint64_t)value.tv_sec * SECOND + (uint64_t)value.tv_usec * MICROSECOND;
}

struct descriptor_settings descriptor_read_settings(const struct process *process, int descriptor,
                                                    const struct descriptor_kind *kind)
{
    struct descriptor_settings settings = {0};
    int copy = S_ISSOCK(kind->mode) ? copy_harmlessly(process, descriptor)
               : kind->is_terminal  ? copy_descriptor(process, descriptor)
                                    : -1;
    if (copy < 0)
        return settings;
    struct termios modes;
    if (S_ISSOCK(kind->mode)) {
        settings.is_stream = read_number(copy, SO_TYPE) == SOCK_STREAM;
        settings.least_read = settings.is_stream ? (uint64_t)read_number(copy, SO_RCVLOWAT) : 0;
        settings.receive_timeout = read_timeout(copy, SO_RCVTIMEO);
        settings.send_timeout = read_timeout(copy, SO_SNDTIMEO);
    } else if (major(kind->device) != TTYAUX_MAJOR || minor(kind->device) == 0) {
        /* The other devices of that driver include the master side, which reports the modes of its peer. */
        if (tcgetattr(copy, &modes) == 0 && !(modes.c_lflag & ICANON) && !modes.c_cc[VTIME])
            settings.least_read = modes.c_cc[VMIN];
    }
    close(copy);
    return settings;
}
