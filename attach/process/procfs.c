#include "attach/process/procfs.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In a stat file, counted from the name. */
enum {
    STATE_FIELD = 1,
    FLAGS_FIELD = 7,
    START_TIME_FIELD = 20,
    CODE_START_FIELD = 24,
    PROCESSOR_FIELD = 37,
    BREAK_START_FIELD = 45
};

char *procfs_read_descriptor(int descriptor, size_t *size)
{
    if (descriptor < 0)
        return NULL;
    size_t capacity = 4096, used = 0;
    char *text = xreallocarray(NULL, capacity, 1);
    ssize_t count;
    while ((count = TEMP_FAILURE_RETRY(read(descriptor, text + used, capacity - used - 1))) > 0) {
        used += (size_t)count;
        if (capacity - used < 1024)
            text = xreallocarray(text, capacity *= 2, 1);
    }
    int cause = errno;
    close(descriptor);
    if (count < 0) {
        free(text);
        errno = cause;
        return NULL;
    }
    text[used] = '\0';
    if (size)
        *size = used;
    return text;
}

char *procfs_read(int directory, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    return procfs_read_descriptor(openat(directory, path, O_RDONLY | O_CLOEXEC), NULL);
}

bool procfs_read_stat(int directory, const char *path, struct task_stat *stat)
{
    char *text = procfs_read(directory, "%s", path);
    if (!text)
        return false;
    /* The name can hold anything, parentheses too. */
    char *name = strchr(text, '('), *name_end = strrchr(text, ')');
    char *fields[BREAK_START_FIELD + 1] = {0}, *rest = name && name_end ? name_end + 1 : NULL;
    for (size_t i = 0; i < LENGTH_OF(fields); i++)
        fields[i] = strsep(&rest, " ");
    bool parsed = name && fields[BREAK_START_FIELD];
    if (parsed) {
        snprintf(stat->name, sizeof stat->name, "%.*s", (int)(name_end - name - 1), name + 1);
        stat->state = fields[STATE_FIELD][0];
        stat->flags = (unsigned)strtoul(fields[FLAGS_FIELD], NULL, 10);
        stat->faults = strtoull(fields[FLAGS_FIELD + 1], NULL, 10);
        stat->child_faults = strtoull(fields[FLAGS_FIELD + 2], NULL, 10);
        stat->start_time = strtoull(fields[START_TIME_FIELD], NULL, 10);
        stat->code_start = strtoull(fields[CODE_START_FIELD], NULL, 10);
        stat->break_start = strtoull(fields[BREAK_START_FIELD], NULL, 10);
        stat->processor = (unsigned)strtoul(fields[PROCESSOR_FIELD], NULL, 10);
    }
    free(text);
    return parsed;
}

bool procfs_read_thread_stat(const struct process *process, pid_t thread, struct task_stat *stat)
{
    char path[32];
    snprintf(path, sizeof path, "task/%d/stat", thread);
    return procfs_read_stat(process->directory, path, stat);
}

bool procfs_thread_is_alive(const struct process *process, pid_t thread)
{
    struct task_stat stat;
    return procfs_read_thread_stat(process, thread, &stat) && !(stat.flags & TASK_EXITING);
}

void procfs_list_numbers(int descriptor, pid_array *numbers)
{
    DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (isdigit((unsigned char)entry->d_name[0]))
            ARRAY_PUSH(numbers, (pid_t)strtol(entry->d_name, NULL, 10));
    closedir(folder);
}

const char *procfs_field(const char *status, const char *key)
{
    size_t length = strlen(key);
    for (const char *line = status; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (strncmp(line, key, length) == 0 && line[length] == ':')
            return line + length + 1;
    }
    return "";
}

long procfs_number(const char *status, const char *key, unsigned position)
{
    const char *text = procfs_field(status, key);
    long number = 0;
    do {
        text += strspn(text, " \t");
        if (!isdigit((unsigned char)*text))
            break;
        char *end;
        number = strtol(text, &end, 10);
        text = end;
    } while (position--);
    return number;
}

char *procfs_read_link(int directory, const char *path)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(directory, path, target, sizeof target);
    return length < 0 ? NULL : xasprintf("%.*s", (int)length, target);
}

struct descriptor_link {
    char path[48];
};

static struct descriptor_link descriptor_link(int descriptor)
{
    struct descriptor_link link;
    snprintf(link.path, sizeof link.path, "/proc/thread-self/fd/%d", descriptor);
    return link;
}

int procfs_reopen(int descriptor, int flags)
{
    if (descriptor < 0)
        return -1;
    int reopened = open(descriptor_link(descriptor).path, flags | O_CLOEXEC);
    int cause = errno;
    close(descriptor);
    errno = cause;
    return reopened;
}

char *procfs_descriptor_path(int descriptor)
{
    return procfs_read_link(AT_FDCWD, descriptor_link(descriptor).path);
}

bool procfs_shows_shadow_stack(const char *status)
{
    const char *features = procfs_field(status, "x86_Thread_features");
    return memmem(features, strcspn(features, "\n"), "shstk", strlen("shstk"));
}
