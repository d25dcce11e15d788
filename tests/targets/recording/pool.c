/* Uses heapattach.h without the library, in both C and C++. Each line of input has it serve one request. */
#include <heapattach.h>
#include <sys/prctl.h>
#include <unistd.h>

static char pool[4096];

__attribute__((noinline)) static int serve_request(void)
{
    char *next = pool;
    heapattach_report_alloc(next++, 1);
    heapattach_mark("served one");
    heapattach_report_alloc(pool + 100, 30);
    heapattach_report_realloc(pool + 100, 70, pool + 200);
    heapattach_report_alloc(pool + 300, 500);
    heapattach_report_free(pool + 300);
    return next == pool + 1;
}

int main(void)
{
    char line;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    while (write(STDOUT_FILENO, "ready\n", 6) == 6 && read(STDIN_FILENO, &line, 1) == 1)
        if (!serve_request())
            return 1;
    return 0;
}
