/*
 * forker STEP [PLUGIN]: one thread is idle, and the main one forks all the time. Each child takes a step that needs the
 * dynamic loader. After a SIGUSR1 the program says "alive", if every child so far has succeeded.
 */
#include "common.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <iconv.h>
#include <pwd.h>
#include <signal.h>
#include <sys/wait.h>

enum { MOST_CHILDREN = 8, CHILD_SECONDS = 20 };

static const char *plugin;
static volatile sig_atomic_t asked;

/* Each of these three calls checks another part of the loader's state. */
static void load_plugin(void)
{
    REQUIRE(dlopen(NULL, RTLD_NOW) && !dlopen("/no/such/plugin", RTLD_NOW) && dlopen(plugin, RTLD_NOW));
}

static void look_up_user(void)
{
    REQUIRE(!getpwnam("no such user"));
}

static void open_converter(void)
{
    REQUIRE(iconv_open("UTF-16", "ISO-8859-2") != (iconv_t)-1);
}

static void walk_stack(void)
{
    REQUIRE(backtrace((void *[4]){0}, 4) > 0);
}

static void do_nothing(void)
{
}

static const struct mode modes[] = {
    {"dlopen", load_plugin},   {"getpwnam", look_up_user}, {"iconv_open", open_converter},
    {"backtrace", walk_stack}, {"none", do_nothing},       {0},
};

static void note_question(int signal)
{
    asked = signal;
}

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 2);
    const struct mode *mode = find_mode(modes, argv[1]);
    plugin = argv[2];
    signal(SIGUSR1, note_question);
    start_thread(idle, NULL);
    say("ready");
    for (int children = 0;;) {
        pid_t child = fork();
        if (!child) {
            alarm(CHILD_SECONDS);
            mode->run();
            _exit(0);
        }
        REQUIRE(child > 0);
        children++;
        bool answers = asked;
        for (int status; children > (answers ? 0 : MOST_CHILDREN); children--)
            REQUIRE(wait(&status) > 0 && status == 0);
        if (answers) {
            asked = 0;
            say("alive");
        }
    }
}
