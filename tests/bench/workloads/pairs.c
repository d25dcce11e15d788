/* Times a malloc and a free, by the quickest of many rounds. With STORED it calls them through pointers. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 200, PAIRS = 100000 };

#ifdef STORED
static void *(*volatile allocate)(size_t);
static void (*volatile release)(void *);
#else
#define allocate malloc
#define release free
#endif

__attribute__((noinline)) static double time_pair(void)
{
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (int i = 0; i < PAIRS; i++) {
        void *volatile block = allocate(32);
        release(block);
    }
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) / PAIRS;
}

int main(void)
{
#ifdef STORED
    allocate = malloc;
    release = free;
#endif
    time_pair();
    setlinebuf(stdout);
    puts("ready");
    getchar();
    double least = time_pair();
    for (int i = 0; i < ROUNDS; i++) {
        double next = time_pair();
        least = next < least ? next : least;
    }
    printf("done %f\n", least);
    getchar();
    return 0;
}
