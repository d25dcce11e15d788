#include "attach/record/launch.h"

#include "attach/base/index.h"
#include "track/channel/control.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static char *path_of_descriptor(int fd)
{
    /* Our pid as this /proc knows it, which need not be what getpid() says. */
    char own_pid[16] = {0};
    return readlink("/proc/self", own_pid, sizeof own_pid - 1) > 0 ? xasprintf("/proc/%s/fd/%d", own_pid, fd) : NULL;
}

static char *library_in_memory(const struct injection_options *image)
{
    int fd = memfd_create(LIBRARY_MEMFD_NAME, MFD_CLOEXEC);
    return fd >= 0 && fd_write_all(fd, image->library, image->library_size) == 0 ? path_of_descriptor(fd) : NULL;
}

/*
 * Descendants keep LD_PRELOAD after we are gone, and may change their user. So they get a lasting file, in a folder
 * where no one else could put another in its place. Returns NULL if there is no such folder.
 */
static char *library_in_cache(const struct injection_options *image)
{
    uint64_t key = 0;
    for (size_t i = 0; i < image->library_size; i++)
        key = hash_combine(key, ((const uint8_t *)image->library)[i]);
    const char *home = geteuid() == 0 ? "/var" : getenv("HOME");
    if (!home || home[0] != '/' || strpbrk(home, " :"))
        return NULL;
    char *cache = xasprintf("%s/%scache", home, geteuid() == 0 ? "" : "."), *folder = xasprintf("%s/heapattach", cache);
    char *path = xasprintf("%s/%016" PRIx64 "." LIBRARY_MEMFD_NAME, folder, key), *draft = xasprintf("%s.XXXXXX", path);
    mkdir(cache, 0700);
    if (mkdir(folder, 0755) == 0)
        chmod(folder, 0755);
    struct statvfs file_system;
    int fd = access(path, R_OK) == 0 ? -1 : mkostemp(draft, O_CLOEXEC);
    if (fd >= 0 && (fd_write_all(fd, image->library, image->library_size) != 0 || fchmod(fd, 0644) != 0 ||
                    rename(draft, path) != 0))
        unlink(draft);
    close(fd);
    if (access(path, R_OK) != 0 || statvfs(path, &file_system) != 0 || (file_system.f_flag & ST_NOEXEC)) {
        free(path);
        path = NULL;
    }
    free(cache);
    free(folder);
    free(draft);
    return path;
}

static _Noreturn void be_child(char **program, const char *library, const char *offer_page, bool children, int gate)
{
    const char *preload = getenv("LD_PRELOAD");
    if (!children)
        setenv(RESTORE_VARIABLE, preload ? xasprintf("LD_PRELOAD=%s", preload) : "", true);
    setenv(OFFER_PAGE_VARIABLE, offer_page, true);
    /* Last, as a sanitizer's runtime insists on being first. The order does not matter to us. */
    setenv("LD_PRELOAD", preload && *preload ? xasprintf("%s:%s", preload, library) : library, true);
    char go;
    if (read(gate, &go, 1) == 1) {
        execvp(program[0], program);
        int error = errno;
        send(gate, &error, sizeof error, MSG_NOSIGNAL);
    }
    _exit(127);
}

bool launch_prepare(struct launch *launch, char **program, const struct recording_options *options,
                    const sigset_t *mask, struct error *error)
{
    int gate[2];
    char *library = options->settings.children ? library_in_cache(&options->injection) : NULL, *offer_page = NULL;
    library = library ? library : library_in_memory(&options->injection);
    launch->offer_file = memfd_create(OFFER_PAGE_MEMFD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool is_ready = library && ftruncate(launch->offer_file, sizeof(struct offer_page)) == 0 &&
                    fcntl(launch->offer_file, F_ADD_SEALS, F_SEAL_SHRINK) == 0 &&
                    (offer_page = path_of_descriptor(launch->offer_file)) &&
                    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) == 0 && (launch->pid = fork()) >= 0;
    if (is_ready && launch->pid == 0) {
        close(gate[0]);
        sigprocmask(SIG_SETMASK, mask, NULL);
        be_child(program, library, offer_page, options->settings.children, gate[1]);
    }
    if (is_ready) {
        close(gate[1]);
        launch->gate = gate[0];
    } else {
        error_set(error, "cannot start %s: %m", program[0]);
    }
    free(library);
    free(offer_page);
    return is_ready;
}

int launch_release(struct launch *launch, bool runs)
{
    int error = 0;
    if (runs && send(launch->gate, "", 1, MSG_NOSIGNAL) == 1)
        recv(launch->gate, &error, sizeof error, MSG_WAITALL);
    close(launch->gate);
    return error;
}
