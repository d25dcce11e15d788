#include "inject/environment.h"

#include "inject/output.h"
#include "track/base/system.h"
#include "track/channel/control.h"

#include <string.h>

enum { MAX_OFFER_PATH = 64, COUNT_DIGITS = 4, MAX_COUNT = 9999 };

/* Takes the place of the variable, with "#" and the number of harmless filters after the path. */
static char offer_variable[sizeof OFFER_PAGE_VARIABLE + MAX_OFFER_PATH + 1 + COUNT_DIGITS + 1];
static char *count_digits;
static uint64_t trusted_filters;
static char *output_value;

static char **find_variable(char **environment, const char *name)
{
    size_t length = strlen(name);
    for (; *environment; environment++)
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
            return environment;
    return NULL;
}

static char *variable_value(char **environment, const char *name)
{
    char **variable = find_variable(environment, name);
    return variable ? *variable + strlen(name) + 1 : NULL;
}

static void remove_variable(char **environment, const char *name)
{
    for (char **variable = find_variable(environment, name); variable && *variable; variable++)
        variable[0] = variable[1];
}

static void restore_environment(char **environment)
{
    char *original = variable_value(environment, RESTORE_VARIABLE),
         **preload = find_variable(environment, "LD_PRELOAD");
    if (!original || !preload)
        return;
    if (*original)
        *preload = original;
    else
        remove_variable(environment, "LD_PRELOAD");
    remove_variable(environment, RESTORE_VARIABLE);
    remove_variable(environment, OFFER_PAGE_VARIABLE);
}

static void trust_filters(uint64_t count)
{
    trusted_filters = count;
    for (int i = COUNT_DIGITS; count_digits && i-- > 0; count /= 10)
        count_digits[i] = (char)('0' + count % 10);
}

/* Makes only calls that the loader has just made. Before Linux 5.9 this gives the mode, which is 0 with no filter. */
static uint64_t count_own_filters(void)
{
    char status[STATUS_FILE_SIZE];
    if (!file_read_start("/proc/self/status", status, sizeof status))
        return MAX_COUNT;
    uint64_t count = status_number(status, "\nSeccomp_filters:");
    return count ? count : status_number(status, "\nSeccomp:");
}

const char *environment_take_offer_path(char **environment)
{
    static char path[MAX_OFFER_PATH + 1];
    const char *value = variable_value(environment, OFFER_PAGE_VARIABLE);
    restore_environment(environment);
    if (!value)
        return NULL;
    size_t length = 0;
    for (; value[length] && value[length] != '#' && length < MAX_OFFER_PATH; length++)
        path[length] = value[length];
    /* With no number, this is the first program, and its filters are the recorder's own. */
    uint64_t filters = count_own_filters();
    if (value[length] && filters > decimal_number(value + length + 1))
        return NULL;
    char **variable = find_variable(environment, OFFER_PAGE_VARIABLE);
    if (variable) {
        count_digits = stpcpy(stpcpy(stpcpy(offer_variable, OFFER_PAGE_VARIABLE "="), path), "#");
        trust_filters(filters);
        *variable = offer_variable;
    }
    return path;
}

const char *environment_take_output(char **environment)
{
    char *output = variable_value(environment, OUTPUT_VARIABLE);
    if (!output || !*output || environment_has(environment, OFFER_PAGE_VARIABLE))
        return NULL;
    /* In a child, the descriptor could be a file of the program's own. At best two traces would be mixed. */
    if (output_is_descriptor(output))
        remove_variable(environment, OUTPUT_VARIABLE);
    else
        output_value = output;
    return output;
}

bool environment_has(char **environment, const char *name)
{
    const char *value = environment ? variable_value(environment, name) : NULL;
    return value && *value;
}

bool environment_passes_library_on(void)
{
    return count_digits || environment_passes_output_on();
}

bool environment_passes_output_on(void)
{
    return output_value && *output_value;
}

void environment_trust_another_filter(void)
{
    trust_filters(trusted_filters + 1);
}

void environment_distrust_filters(void)
{
    trust_filters(0);
    count_digits = NULL;
    if (output_value)
        *output_value = '\0';
}
