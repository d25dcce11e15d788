#include "attach/record/control/socket.h"

#include <bsd/stdlib.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { PATIENCE_MS = 200 };

struct endpoint {
    pid_t pid;
    uint32_t token;
};

typedef ARRAY(struct endpoint) endpoint_array;

/* Containers may share a network, and so these names, but not their pids. */
static int format_prefix(char *name, size_t size)
{
    struct stat pid_namespace = {0};
    stat("/proc/self/ns/pid", &pid_namespace);
    return snprintf(name, size, "heapattach/%ju/", (uintmax_t)pid_namespace.st_ino);
}

static socklen_t format_address(struct sockaddr_un *address, struct endpoint endpoint)
{
    char prefix[64];
    format_prefix(prefix, sizeof prefix);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "%s%d/%u", prefix, endpoint.pid, endpoint.token);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static endpoint_array find_endpoints(void)
{
    endpoint_array endpoints = {0};
    char prefix[64] = "@", *line = NULL;
    int length = 1 + format_prefix(prefix + 1, sizeof prefix - 1);
    FILE *sockets = fopen("/proc/net/unix", "re");
    for (size_t size = 0; sockets && getline(&line, &size, sockets) > 0;) {
        char *name = strstr(line, prefix), *slash = NULL;
        long pid = name ? strtol(name + length, &slash, 10) : 0;
        if (pid > 0 && *slash == '/')
            ARRAY_PUSH(&endpoints, (struct endpoint){(pid_t)pid, (uint32_t)strtoul(slash + 1, NULL, 10)});
    }
    free(line);
    if (sockets)
        fclose(sockets);
    return endpoints;
}

static struct ucred peer_of(int fd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer;
}

int control_listen(pid_t pid)
{
    struct sockaddr_un address;
    socklen_t size = format_address(&address, (struct endpoint){pid, arc4random()});
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, size) != 0 || listen(fd, SOMAXCONN) != 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

int control_accept(int listener, struct control_request *request)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return -1;
    struct timeval patience = {.tv_sec = 5};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    uid_t user = peer_of(fd).uid;
    if ((user != 0 && user != geteuid()) || recv(fd, request, sizeof *request, MSG_WAITALL) != sizeof *request) {
        close(fd);
        return -1;
    }
    request->label[sizeof request->label - 1] = '\0';
    return fd;
}

/* Root also deals with the recorder of a process's own user, but not with anyone who merely took such a name. */
static bool is_trusted(uid_t recorder_user, pid_t pid)
{
    char path[32];
    struct stat process;
    snprintf(path, sizeof path, "/proc/%d", pid);
    return recorder_user == geteuid() ||
           (geteuid() == 0 && stat(path, &process) == 0 && process.st_uid == recorder_user);
}

static enum control_answer ask(int fd, struct endpoint endpoint, const struct control_request *request,
                               struct reply *reply)
{
    struct sockaddr_un address;
    socklen_t size = format_address(&address, endpoint);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1}, sizeof(struct timeval));
    if (connect(fd, (struct sockaddr *)&address, size) != 0)
        return CONTROL_NO_RECORDER;
    struct ucred recorder = peer_of(fd);
    if (!is_trusted(recorder.uid, endpoint.pid))
        return CONTROL_NOT_OURS;
    if (send(fd, request, sizeof *request, MSG_NOSIGNAL) != sizeof *request)
        return CONTROL_NO_RECORDER;
    /* A recorder that has been stopped, as by Ctrl-Z, would never answer. */
    while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_MS) == 0 && recorder.pid > 0)
        kill(recorder.pid, SIGCONT);
    return reply_read(reply, fd) ? CONTROL_ANSWERED : CONTROL_NO_RECORDER;
}

enum control_answer control_ask(pid_t pid, const struct control_request *request, struct reply *reply)
{
    enum control_answer answer = CONTROL_NO_RECORDER;
    endpoint_array endpoints = find_endpoints();
    for (size_t i = 0; i < endpoints.count && answer != CONTROL_ANSWERED; i++) {
        if (endpoints.items[i].pid != pid)
            continue;
        int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        enum control_answer latest = ask(fd, endpoints.items[i], request, reply);
        answer = latest == CONTROL_NO_RECORDER ? answer : latest;
        close(fd);
    }
    free(endpoints.items);
    return answer;
}

void control_list(pid_array *pids)
{
    endpoint_array endpoints = find_endpoints();
    for (size_t i = 0; i < endpoints.count; i++) {
        size_t known = 0;
        while (known < pids->count && pids->items[known] != endpoints.items[i].pid)
            known++;
        if (known == pids->count)
            ARRAY_PUSH(pids, endpoints.items[i].pid);
    }
    free(endpoints.items);
}
