/* The service of `./dev demo`. It serves made-up requests, keeps a bounded cache, and has one leak. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { CACHE_SLOTS = 256, PAGE_BYTES = 1024, TOKEN_BYTES = 4096 };

struct session {
    unsigned user;
    char token[TOKEN_BYTES];
};

static char *cache[CACHE_SLOTS];
static struct session *volatile current_session;

static void cache_put(unsigned key, const char *page)
{
    free(cache[key % CACHE_SLOTS]);
    cache[key % CACHE_SLOTS] = strdup(page);
}

static struct session *session_open(unsigned user)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        abort();
    session->user = user;
    memset(session->token, 'a' + (int)(user % 26), sizeof session->token);
    current_session = session;
    return session;
}

static void handle_request(unsigned user)
{
    struct session *session = session_open(user);
    if (user % 8 == 0)
        return; /* The leak: a refused login forgets its session. */
    char *page;
    if (asprintf(&page, "%.*s", PAGE_BYTES, session->token) < 0)
        abort();
    cache_put(user, page);
    free(page);
    free(session);
}

int main(void)
{
    /* Where Yama lets only ancestors attach, as on Ubuntu, this admits what the demo script starts. */
    prctl(PR_SET_PTRACER, getppid());
    printf("The example service is running as process %d.\n", getpid());
    fflush(stdout);
    for (unsigned user = 0;; user++) {
        handle_request(user);
        usleep(500);
    }
}
