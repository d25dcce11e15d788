/*
 * As a library, takes a little of the static TLS reserve. As a program, static_tls LIBRARY loads copies of that
 * library until none is left, and then answers each line with "alive".
 */
#include "common.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

static __attribute__((tls_model("initial-exec"))) _Thread_local void *volatile slot;

void *touch_slot(void)
{
    return slot;
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 2);
    int original = open(argv[1], O_RDONLY);
    char path[32];
    do {
        int copy = memfd_create("copy", 0);
        REQUIRE(sendfile(copy, original, &(off_t){0}, 1 << 20) > 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    } while (dlopen(path, RTLD_NOW));
    REQUIRE(strstr(dlerror(), "static TLS"));
    say("ready");
    while (hear())
        say("alive");
}
