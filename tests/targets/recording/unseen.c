/* Grows by 32 MiB for each line: through malloc for "heap", and otherwise where no hook sees it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { GROWTH = 32 << 20 };

static void *volatile kept;

int main(void)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setvbuf(stdout, NULL, _IONBF, 0);
    puts("ready");
    for (char line[16]; fgets(line, sizeof line, stdin); puts("done")) {
        kept = strcmp(line, "heap\n") == 0
                   ? malloc(GROWTH)
                   : mmap(NULL, GROWTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memset(kept, 1, GROWTH);
    }
}
