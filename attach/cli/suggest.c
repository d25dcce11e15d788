#include "attach/cli/suggest.h"

#include "attach/cli/options.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum { LONGEST_NAME = 32 };

struct candidate {
    const char *dashes, *name;
    size_t cost;
};

/* Insertions, deletions, replacements and swaps of neighbours count one each. */
static size_t edit_distance(const char *typed, size_t typed_length, const char *name)
{
    size_t name_length = strlen(name), cost[LONGEST_NAME + 1][LONGEST_NAME + 1];
    for (size_t i = 0; i <= typed_length; i++) {
        for (size_t j = 0; j <= name_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            size_t replaced = cost[i - 1][j - 1] + (tolower((unsigned char)typed[i - 1]) != name[j - 1]);
            cost[i][j] = MIN(replaced, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1])
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[typed_length][name_length];
}

static void consider(struct candidate *best, const char *typed, const char *dashes, const char *name, bool fits)
{
    size_t length = strcspn(typed, "=");
    if (length < 2 || length > LONGEST_NAME)
        return;
    size_t distance = edit_distance(typed, length, name);
    if (strncmp(typed, name, length) == 0)
        distance = MIN(distance, 1);
    size_t cost = 2 * distance + !fits;
    if (distance <= MAX(length / 3, 1) && cost < best->cost)
        *best = (struct candidate){dashes, name, cost};
}

bool suggest_spelling(const char *typed, unsigned command_ids, struct error *error)
{
    struct candidate best = {.cost = SIZE_MAX};
    bool is_option = typed[0] == '-';
    typed += strspn(typed, "-");
    for (const struct command *command = commands; command->name; command++)
        if (command->name[0] != '-')
            consider(&best, typed, "heapattach ", command->name, !is_option);
    for (const struct option_spec *option = options; option->name; option++)
        consider(&best, typed, "--", option->name, is_option && (option->commands & command_ids));
    return best.name && error_set_remedy(error, "did you mean '%s%s'?", best.dashes, best.name);
}
