/* symbolize MODULE [ROOT [BUILD_ID [DEBUG_DIR]]]: answers each hex address on standard input with one line, which has
 * a tab-separated function, file and line for each frame. An empty argument is as good as none. */
#include "attach/symbols/symbols.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    uint8_t build_id[64];
    struct symbol_source source = {
        .fd = -1, .root_fd = argc > 2 ? open(argv[2], O_PATH | O_CLOEXEC) : -1, .path = argv[1], .build_id = build_id};
    for (const char *hex = argc > 3 ? argv[3] : ""; strlen(hex) >= 2 && source.build_id_size < sizeof build_id;
         hex += 2)
        build_id[source.build_id_size++] = (uint8_t)strtoul((char[]){hex[0], hex[1], '\0'}, NULL, 16);
    struct symbol_cache *cache = symbol_cache_create((const char *const *)argv + argc - 1, argc > 4);
    struct symbol_file *file = symbol_file_open(cache, &source);
    setlinebuf(stdout);
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        struct symbol_frame frames[SYMBOL_MAX_FRAMES];
        size_t count = symbol_file_lookup(file, strtoull(line, NULL, 16), frames, SYMBOL_MAX_FRAMES);
        for (size_t i = 0; i < count; i++)
            printf("%s%s\t%s\t%u", i ? "\t" : "", frames[i].function ? frames[i].function : "",
                   frames[i].file ? frames[i].file : "", frames[i].line);
        putchar('\n');
    }
    symbol_cache_destroy(cache);
    return 0;
}
