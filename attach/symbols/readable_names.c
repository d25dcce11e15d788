#include "attach/symbols/readable_names.h"

#include "attach/base/memory.h"

#include <ctype.h>
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

/* The demangler's stack use follows its input, and a short input can expand without end. */
enum { LONGEST_MANGLED = 8192, LONGEST_DEMANGLED = 32768 };

void readable_names_deinit(struct readable_names *names)
{
    for (size_t i = 0; i < names->texts.count; i++)
        free(names->texts.items[i]);
    free(names->texts.items);
    index_deinit(&names->origins);
}

const char *readable_names_find(const struct readable_names *names, const void *origin)
{
    uint32_t number;
    return index_find(&names->origins, (uintptr_t)origin, &number) ? names->texts.items[number] : NULL;
}

const char *readable_names_keep(struct readable_names *names, const void *origin, char *text)
{
    uint32_t number;
    if (index_add(&names->origins, (uintptr_t)origin, &number))
        ARRAY_PUSH(&names->texts, text);
    else
        free(text);
    return names->texts.items[number];
}

bool name_is_mangled(const char *symbol)
{
    return symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R');
}

static bool is_clone_kind(const char *word)
{
    static const char *const kinds[] = {"cold",     "constprop", "isra",        "llvm",   "localalias",
                                        "lto_priv", "part",      "specialized", "__uniq", "__part"};
    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        size_t length = strlen(kinds[i]);
        if (strncmp(word, kinds[i], length) == 0 &&
            (!word[length] || (word[length] == '.' && isdigit((unsigned char)word[length + 1]))))
            return true;
    }
    return false;
}

/* Other dots stay: Go's and Rust's names have them. */
static void drop_suffixes(char *symbol)
{
    symbol[strcspn(symbol, "@")] = '\0';
    for (char *dot = strchr(symbol, '.'); dot; dot = strchr(dot + 1, '.')) {
        if (dot > symbol && is_clone_kind(dot + 1)) {
            *dot = '\0';
            return;
        }
    }
}

struct demangled {
    jmp_buf full;
    size_t length;
    char text[LONGEST_DEMANGLED];
};

static void demangled_append(const char *piece, size_t length, void *context)
{
    struct demangled *demangled = context;
    if (length >= sizeof demangled->text - demangled->length)
        longjmp(demangled->full, 1);
    memcpy(demangled->text + demangled->length, piece, length);
    demangled->length += length;
}

static bool demangle_into(const char *symbol, struct demangled *demangled)
{
    demangled->length = 0;
    if (setjmp(demangled->full))
        return false;
    /* Rust goes first, because its older names are valid C++ as well. */
    if (rust_demangle_callback(symbol, 0, demangled_append, demangled))
        return true;
    demangled->length = 0;
    return cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT, demangled_append,
                                      demangled);
}

const char *readable_names_function(struct readable_names *names, const char *symbol)
{
    const char *known = readable_names_find(names, symbol);
    if (known)
        return known;
    char *name = xstrdup(symbol);
    drop_suffixes(name);
    struct demangled demangled;
    if (name_is_mangled(name) && strlen(name) <= LONGEST_MANGLED && demangle_into(name, &demangled)) {
        free(name);
        demangled.text[demangled.length] = '\0';
        name = xstrdup(demangled.text);
    }
    return readable_names_keep(names, symbol, name);
}

/* Removes "." and "x/.." by their spelling alone, since the sources are seldom on this machine. */
static void simplify_path(char *path)
{
    char *const start = path + (path[0] == '/');
    char *end = start;
    size_t removable = 0;
    for (const char *part = start; *part;) {
        size_t length = strcspn(part, "/");
        const char *next = part + length + (part[length] == '/');
        bool is_parent = length == 2 && part[0] == '.' && part[1] == '.';
        if (is_parent && removable) {
            while (end > start && *--end != '/')
                continue;
            removable--;
        } else if (length > 1 || (length == 1 && part[0] != '.')) {
            if (end > start)
                *end++ = '/';
            memmove(end, part, length);
            end += length;
            removable += !is_parent;
        }
        part = next;
    }
    *end = '\0';
}

const char *readable_names_source_path(struct readable_names *names, const char *directory, const char *path)
{
    if (!path)
        return NULL;
    const char *known = readable_names_find(names, path);
    if (known)
        return known;
    /* libdw has already put the folder before the files that lie directly in it, even a relative one. */
    size_t length = directory ? strlen(directory) : 0;
    bool is_resolved = !length || path[0] == '/' || (strncmp(path, directory, length) == 0 && path[length] == '/');
    char *resolved = is_resolved ? xstrdup(path) : xasprintf("%s/%s", directory, path);
    simplify_path(resolved);
    return readable_names_keep(names, path, resolved);
}
