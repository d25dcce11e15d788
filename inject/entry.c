/* The ways in which the library is told to begin: by the command through ptrace, or by its environment. */
#include "inject/objects.h"
#include "inject/output.h"
#include "inject/session.h"
#include "inject/standalone.h"
#include "track/control.h"
#include "track/lifeline.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>

__attribute__((visibility("default"))) long heapattach_control(long version, long operation)
{
    if (version != CONTROL_VERSION)
        return -EPROTO;
    switch (operation) {
    case CONTROL_OPEN:
        return session_open();
    case CONTROL_START:
        return session_start((struct patch_choices){0}, false);
    case CONTROL_STOP:
        return session_stop();
    default:
        return -EPROTO;
    }
}

/* getenv() does not work yet in a constructor that runs before libc's. */
static char **find_variable(char **environment, const char *name)
{
    size_t length = strlen(name);
    for (; *environment; environment++)
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
            return environment;
    return NULL;
}

static char *variable_value(char **environment, const char *name)
{
    char **variable = find_variable(environment, name);
    return variable ? *variable + strlen(name) + 1 : NULL;
}

static void remove_variable(char **environment, const char *name)
{
    for (char **variable = find_variable(environment, name); variable && *variable; variable++)
        variable[0] = variable[1];
}

static void restore_environment(char **environment)
{
    char *original = variable_value(environment, RESTORE_VARIABLE),
         **preload = find_variable(environment, "LD_PRELOAD");
    if (!original || !preload)
        return;
    if (*original)
        *preload = original;
    else
        remove_variable(environment, "LD_PRELOAD");
    remove_variable(environment, RESTORE_VARIABLE);
    remove_variable(environment, LOBBY_VARIABLE);
}

static void visit_lobby(const char *path)
{
    /* The path names a descriptor of the recorder, whose pid may have gone to another process since. */
    static const char expected[] = "/memfd:" LOBBY_MEMFD_NAME " (deleted)";
    char name[sizeof expected] = {0};
    if (SYSCALL(SYS_readlinkat, AT_FDCWD, path, name, sizeof name) != sizeof name - 1 || strcmp(name, expected) != 0)
        return;
    long fd = SYSCALL(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    lifeline_tie_to_mappings(fd);
    struct lobby *lobby = pages_map_file((int)fd, sizeof *lobby);
    SYSCALL(SYS_close, fd);
    if (lobby)
        session_start_through(lobby);
}

/* The loader lists what it loads at start-up before itself, or among the program's dependencies. */
static bool was_loaded_at_start(void)
{
    const struct link_map *map = _r_debug.r_map;
    while (map && map->l_ld != _DYNAMIC && (map->l_addr != _r_debug.r_ldbase || map == _r_debug.r_map))
        map = map->l_next;
    return map && map->l_ld == _DYNAMIC;
}

static void record_alone(char **environment, const char *output)
{
    /* In a child, the descriptor could be a file of the program's own. At best two traces would be mixed. */
    if (output_is_descriptor(output))
        remove_variable(environment, OUTPUT_VARIABLE);
    long result = standalone_start(output, true);
    if (result < 0)
        output_explain_failure(output, (int)-result);
}

__attribute__((constructor)) static void begin(int argc, char **argv, char **environment)
{
    (void)argc, (void)argv;
    /* The environment of a set-user-ID program is its caller's, who must not choose the files that it writes. */
    if (!was_loaded_at_start() || getauxval(AT_SECURE))
        return;
    const char *lobby = variable_value(environment, LOBBY_VARIABLE);
    const char *output = variable_value(environment, OUTPUT_VARIABLE);
    restore_environment(environment);
    if (lobby)
        visit_lobby(lobby);
    else if (output && *output)
        record_alone(environment, output);
}

__attribute__((destructor)) static void end(void)
{
    session_notice_exit();
    standalone_notice_exit();
}
