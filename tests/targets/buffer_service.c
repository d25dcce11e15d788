/* Serves a request of 32 MiB for each line "BUFFER_MIB LEAK_MIB", beside a buffer that it never touches. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { MIB = 1 << 20, BLOCKS = 8192, BLOCK_SIZE = 4096 };

static void *volatile blocks[BLOCKS], *volatile buffer, *volatile last;

/* The heap never stands still, so what the allocator keeps has to be inferred. */
static void *allocate_for_ever(void *unused)
{
    for (;; usleep(10)) {
        void *volatile block = malloc(100);
        free(block);
    }
    return unused;
}

static void serve(size_t buffer_size, size_t leak)
{
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = memset(malloc(BLOCK_SIZE), 1, BLOCK_SIZE);
    /* This block keeps the others from going back to the system. */
    if (!last)
        last = malloc(BLOCK_SIZE);
    buffer = malloc(buffer_size);
    if (leak)
        memset(mmap(NULL, leak, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, leak);
    usleep(250000);
    free(buffer);
    for (size_t i = 0; i < BLOCKS; i++)
        free(blocks[i]);
}

int main(void)
{
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, allocate_for_ever, NULL);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setlinebuf(stdout);
    puts("ready");
    for (size_t buffer_mib, leak_mib; scanf("%zu %zu", &buffer_mib, &leak_mib) == 2; puts("done"))
        serve(buffer_mib * MIB, leak_mib * MIB);
    return 0;
}
