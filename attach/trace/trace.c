#include "attach/trace/trace.h"

#include <stdlib.h>

void trace_facts_add_warning(struct trace_facts *facts, struct catalog *catalog, enum warning_topic topic,
                             const char *text)
{
    uint32_t *warning = &facts->warnings[topic];
    if (topic != WARNING_NAMES || facts->names_warning_count++ == 0) {
        *warning = catalog_add_string(catalog, text);
    } else if (facts->names_warning_count == 2) {
        /* A raw trace from another machine lacks every one of its modules. */
        char *several = xasprintf("%s (other modules lack names too)", catalog_string(catalog, *warning));
        *warning = catalog_add_string(catalog, several);
        free(several);
    }
}
