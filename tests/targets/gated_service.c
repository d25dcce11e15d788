/* A service with a bounded LRU cache, requests in flight and, given any argument, a leak.
 * Each line of input is a number of requests to serve. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <unistd.h>

enum { KEYS = 4096, CACHE_ENTRIES = 300, IN_FLIGHT = 8, AUDIT_BYTES = 1024 };

struct entry {
    TAILQ_ENTRY(entry) by_use;
    unsigned key;
    char page[];
};

static TAILQ_HEAD(, entry) least_used = TAILQ_HEAD_INITIALIZER(least_used);
static struct entry *entries[KEYS];
static unsigned entry_count;
static void *volatile requests[IN_FLIGHT], *volatile audit_record;

static void cache_use(unsigned key)
{
    if (entries[key]) {
        TAILQ_REMOVE(&least_used, entries[key], by_use);
    } else {
        entries[key] = malloc(sizeof(struct entry) + 4096 + key % 4096);
        entries[key]->key = key;
        entry_count++;
    }
    TAILQ_INSERT_TAIL(&least_used, entries[key], by_use);
    if (entry_count > CACHE_ENTRIES) {
        struct entry *oldest = TAILQ_FIRST(&least_used);
        TAILQ_REMOVE(&least_used, oldest, by_use);
        entries[oldest->key] = NULL;
        entry_count--;
        free(oldest);
    }
}

static void request_begin(unsigned number)
{
    free(requests[number % IN_FLIGHT]);
    requests[number % IN_FLIGHT] = malloc(2000 + number % 7 * 1000);
}

static void audit_log(int leaks)
{
    audit_record = malloc(AUDIT_BYTES);
    if (!leaks)
        free(audit_record);
}

int main(int argc, char **argv)
{
    (void)argv;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setlinebuf(stdout);
    puts("ready");
    unsigned number = 0, random = 1;
    for (char line[32]; fgets(line, sizeof line, stdin); puts("served")) {
        for (long left = strtol(line, NULL, 10); left > 0; left--) {
            request_begin(number++);
            cache_use((unsigned)rand_r(&random) % KEYS);
            audit_log(argc > 1);
            if (number % 4 == 0)
                usleep(500);
        }
    }
    return 0;
}
