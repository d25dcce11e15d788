/* The ways in which the library is told to begin: by the command through ptrace, or by its environment. */
#include "inject/entry_hooks.h"
#include "inject/environment.h"
#include "inject/libc.h"
#include "inject/lifecycle.h"
#include "inject/output.h"
#include "inject/session.h"
#include "inject/standalone.h"
#include "track/channel/alive_flag.h"
#include "track/channel/control.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>

/* The command has judged the filters of the thread that it borrowed. */
static long stop_for_command(bool may_write_code)
{
    bool were_barred = atomic_exchange(&system_calls_are_barred, false);
    long result = lifecycle_stop();
    if (result == 0 && may_write_code)
        entry_hooks_undo_wide_stores();
    if (were_barred)
        system_calls_are_barred = true;
    return result;
}

__attribute__((visibility("default"))) long heapattach_control(long operation, long may_write_code)
{
    switch (operation) {
    case CONTROL_OPEN:
        return lifecycle_open();
    case CONTROL_PREPARE_ENTRIES:
        return lifecycle_prepare_entries(may_write_code);
    case CONTROL_START:
        return lifecycle_start(false);
    case CONTROL_STOP:
        return stop_for_command(may_write_code);
    default:
        return -EPROTO;
    }
}

static void make_offer(const char *path)
{
    /* The path names a descriptor of the recorder, whose pid may have gone to another process since. */
    static const char expected[] = "/memfd:" OFFER_PAGE_MEMFD_NAME " (deleted)";
    char name[sizeof expected] = {0};
    if (SYSCALL(SYS_readlinkat, AT_FDCWD, path, name, sizeof name) != sizeof name - 1 || strcmp(name, expected) != 0)
        return;
    long fd = SYSCALL(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    alive_flag_tie_to_mappings(fd);
    struct offer_page *offer_page = pages_map_file((int)fd, sizeof *offer_page);
    SYSCALL(SYS_close, fd);
    if (offer_page)
        lifecycle_start_through(offer_page);
}

static void record_alone(const char *output)
{
    long result = standalone_start(output, true);
    if (result < 0)
        output_explain_failure(output, (int)-result);
}

__attribute__((constructor)) static void begin(int argc, char **argv, char **environment)
{
    (void)argc, (void)argv;
    /* The environment of a set-user-ID program is its caller's, who must not choose the files that it writes. */
    if (!libc_loaded_us_at_start() || getauxval(AT_SECURE))
        return;
    const char *offer_page = environment_take_offer_path(environment);
    const char *output = offer_page ? NULL : environment_take_output(environment);
    if (offer_page)
        make_offer(offer_page);
    else if (output)
        record_alone(output);
}

__attribute__((destructor)) static void end(void)
{
    session_notice_exit();
    standalone_notice_exit();
}
