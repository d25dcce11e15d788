#include "inject/standalone.h"

#include "heapattach.h"
#include "inject/lifecycle.h"
#include "inject/lone_writer.h"
#include "inject/objects.h"
#include "inject/session.h"

#include <errno.h>

int __cxa_atexit(void (*function)(void *), void *argument, void *module); /* NOLINT(bugprone-reserved-identifier) */

static struct libc_functions libc;
static _Atomic bool is_stoppable;

/* The argument and the result of start_session(), which can have neither. */
static bool starts_with_program;
static long start_result;

struct libc_search {
    const char *name;
    void *found;
};

static int search_while_listed(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)info, (void)size;
    struct libc_search *search = context;
    search->found = objects_find_function(search->name);
    return 1;
}

static void *find_loaded_function(const char *name)
{
    struct libc_search search = {name, NULL};
    dl_iterate_phdr(search_while_listed, &search);
    return search.found;
}

/* Looked up, not linked: before glibc 2.34 they are in libraries that attaching must not bring in. */
static void *find_libc_function(const char *name, const char *old_library)
{
    void *found = find_loaded_function(name);
    void *(*load)(const char *, int) = found ? NULL : find_loaded_function(LIBC_PRIVATE_DLOPEN);
    return load && load(old_library, RTLD_NOW) ? find_loaded_function(name) : found;
}

static bool find_libc_functions(void)
{
    libc.create_thread = find_libc_function("pthread_create", LIBC_THREADS_LIBRARY);
    libc.join_thread = find_libc_function("pthread_join", LIBC_THREADS_LIBRARY);
    if (!libc.find_symbol)
        libc.find_symbol = find_libc_function("dlsym", LIBC_DLSYM_LIBRARY);
    return libc.create_thread && libc.join_thread && libc.find_symbol;
}

static void start_session(void)
{
    start_result = lifecycle_start(starts_with_program);
}

static void stop_session(void)
{
    lifecycle_stop();
}

static void clean_up(void)
{
    lone_writer_join();
    libc_run_under_load_lock(libc.find_symbol, stop_session);
    lone_writer_free();
}

/* Neither a forked child nor one that shares the memory has the writer's thread. */
static bool is_writing_here(void)
{
    return process_page.has_writer && !session_is_in_sharing_child();
}

static void finish_for_hook(enum end_reason reason, bool joins_thread)
{
    /* Before a sandbox, even a child that shares the memory ends the trace, as the library falls silent for both. */
    if (!(joins_thread ? process_page.has_writer : is_writing_here()))
        return;
    lone_writer_finish(reason);
    if (joins_thread)
        lone_writer_join();
}

static long start(const char *output, bool is_program_start)
{
    long channel = find_libc_functions() ? lifecycle_open() : -ENOSYS;
    if (channel < 0)
        return channel;
    long result = lone_writer_start(channel, output, is_program_start, &libc);
    if (result < 0) {
        clean_up();
        return result;
    }
    starts_with_program = is_program_start;
    session.finish_trace = finish_for_hook;
    result = libc_run_under_load_lock(libc.find_symbol, start_session) ? start_result : -ENOSYS;
    if (result < 0) {
        lone_writer_call_off();
        clean_up();
    }
    return result;
}

long standalone_start(const char *output, bool is_program_start)
{
    long result = process_is_confined ? -EPERM : pages_keep_from_children(&process_page, sizeof process_page);
    if (result < 0)
        return result;
    if (atomic_exchange(&process_page.has_writer, true))
        return -EBUSY;
    is_stoppable = false;
    lone_writer_forget();
    result = start(output, is_program_start);
    if (result < 0)
        process_page.has_writer = false;
    else
        is_stoppable = true;
    return result;
}

static void finish_at_exit(void *unused)
{
    (void)unused;
    finish_for_hook(END_EXITED, false);
}

void standalone_notice_exit(void)
{
    /* A handler that is added during exit() runs after the one in progress, which is running all destructors. */
    if (is_writing_here() && __cxa_atexit(finish_at_exit, NULL, NULL) != 0)
        finish_at_exit(NULL);
}

static int to_errno(long result)
{
    if (result < 0)
        errno = (int)-result;
    return result < 0 ? -1 : 0;
}

int heapattach_start(const char *output)
{
    long result = output ? standalone_start(output, false) : -EINVAL;
    return to_errno(result);
}

int heapattach_stop(void)
{
    if (is_writing_here() && process_is_confined)
        return to_errno(-EIO);
    if (!is_writing_here() || !atomic_exchange(&is_stoppable, false))
        return to_errno(-EINVAL);
    long result = lone_writer_finish(END_DETACHED);
    clean_up();
    process_page.has_writer = false;
    return to_errno(result);
}
