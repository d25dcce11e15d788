/* Records itself through the library. Each line of input is a call, and the answer is its errno or "done". */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <heapattach.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile kept;

__attribute__((noinline)) static int leak_blocks(const char *count)
{
    for (long left = strtol(count, NULL, 10); left--;)
        kept = malloc(100);
    return 0;
}

static int stop(const char *unused)
{
    (void)unused;
    return heapattach_stop();
}

/* Closes every descriptor above the standard ones, then puts a file of its own at each number. */
static int reuse_descriptors(const char *path)
{
    closefrom(STDERR_FILENO + 1);
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    while (fd >= 0 && fd < 300)
        fd = dup(fd);
    return fd;
}

static void ignore(int number)
{
    (void)number;
}

static int start_alarms(const char *unused)
{
    (void)unused;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, NULL);
    return setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
}

static void *load_forever(void *plugin)
{
    for (void *handle; (handle = dlopen(plugin, RTLD_NOW));) {
        dlclose(handle);
        usleep(50);
    }
    abort();
}

static int start_loading(const char *plugin)
{
    return -pthread_create(&(pthread_t){0}, NULL, load_forever, strdup(plugin));
}

static int record_child(const char *output)
{
    int status = 0;
    if (fork() == 0)
        exit(leak_blocks("2") || heapattach_stop() == 0 || heapattach_start(output) || leak_blocks("7"));
    return wait(&status) > 0 && status == 0 ? 0 : -1;
}

/* A filter that would end the recording, and that the kernel turns down for its unknown instruction. */
static int fail_to_enter_sandbox(const char *unused)
{
    (void)unused;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &(struct sock_filter){.code = 0xffff}});
}

static int leave(const char *how)
{
    fputs("buffered\n", stdout);
    if (strcmp(how, "thread") == 0)
        pthread_exit(NULL);
    fflush(stdout);
    _exit(0);
}

static const struct {
    const char *name;
    int (*call)(const char *);
} calls[] = {{"start", heapattach_start},  {"stop", stop},           {"leak", leak_blocks},
             {"reuse", reuse_descriptors}, {"alarms", start_alarms}, {"load", start_loading},
             {"child", record_child},      {"leave", leave},         {"sandbox", fail_to_enter_sandbox}};

int main(void)
{
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        const char *verb = strsep(&rest, " \n"), *argument = strsep(&rest, "\n");
        for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
            if (strcmp(verb, calls[i].name) == 0)
                puts(calls[i].call(argument) < 0 ? strerrorname_np(errno) : "done");
        fflush(stdout);
    }
}
