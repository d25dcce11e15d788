#include "attach/analysis/naming.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct function_name {
    char *text, *plain;
    uint64_t key;
};

enum role { ROLE_UNTRIED, ROLE_OWN, ROLE_RUNTIME, ROLE_CUT };

/* Patterns for plain names. */
static const char *const wrapper_functions[] = {
    "_start",
    "operator new*",
    "std::*",
    "mongo::mongo*alloc",
    "mongoMalloc",
    "mongoRealloc",
    "__gnu_cxx::*",
    "boost::container::*allocat*",
    "absl::*container_internal::*",
    /* Rust */
    "alloc::*",
    "core::*",
    "hashbrown::*",
    "<alloc::*",
    "<core::*",
    "<std::*",
    "<hashbrown::*",
    "<? as alloc::*",
    "<str as alloc::*",
    "<[iuf][0-9]* as alloc::*", /* v0 mangling names the type. */
    "<[iu]size as alloc::*",
    "__rust_*alloc*",
    "__rdl_*",
    "__rg_*",
    "__rustc::*",
    "__rustc[[]*]::*", /* With the crate's hash, as other demanglers leave it. */
    "_R*7___rustc*",
    "<* as core::alloc::*>::*",
    "<* as core[[]*]::alloc::*>::*",
    "jemallocator::*",
    "tikv_jemallocator::*",
    "mimalloc::*",
    /* C */
    "[xz]malloc*",
    "[xz]calloc*",
    "[xz]realloc*",
    "xzalloc",
    "[xz]strdup",
    "xstrndup",
    "xmemdup",
    "ztry*alloc*",
    "valkey_*alloc*",
    "je_*alloc*", /* Where jemalloc was inlined into its callers. */
    "imalloc*",
    "strdup",
    "strndup",
    "__strdup",
    "__strndup",
    "g_malloc*",
    "g_try_malloc*",
    "g_realloc*",
    "g_slice_alloc*",
    "g_slice_copy",
    "g_strdup*",
    "g_strndup",
    "g_memdup*",
    "CRYPTO_*alloc",
    "ngx_alloc",
    "ngx_calloc",
    "ngx_memalign",
    "uv__*alloc",
    "sqlite3*Malloc*",
    "sqlite3*Realloc*",
    "sqlite3_malloc*",
    "sqlite3_realloc*",
    "Perl_safesys*alloc",
    "*PyMem_*alloc",
    "*PyObject_Malloc",
    "*PyObject_Calloc",
    "*PyObject_Realloc",
    "ruby_x*alloc*",
    /* A thread's stack, where libc is linked statically. */
    "allocate_stack",
    "pthread_create",
    /* Qt */
    "QArrayData::*allocate*",
    "QTypedArrayData*::allocate",
    "QListData::detach*",
    "QListData::realloc*",
};
static const char *const wrapper_files[] = {
    "*/include/c++/*",        "/rustc/*", "*/rustc-*/library/*", "*/libstdc++-v3/*", "*jemallocator-*/src/lib.rs",
    "*/mimalloc-*/src/lib.rs"};
static const char *const runtime_modules[] = {"*/libstdc++.so*",   "*/libc++.so*", "*/libc.so*", "*/libc-2.*.so",
                                              "*/libpthread[.-]*", "*/libdl[.-]*", "*/ld-linux*"};

bool name_matches(const char *text, const char *const *patterns, size_t count)
{
    for (size_t i = 0; text && i < count && patterns[i]; i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return false;
}

#define MATCHES(text, patterns) name_matches(text, patterns, LENGTH_OF(patterns))

/* The length of "operator<<" and its like, whose signs are not brackets; or 0. */
static size_t operator_length(const char *name, const char *at)
{
    static const char word[] = "operator";
    const size_t length = sizeof word - 1;
    if (strncmp(at, word, length) != 0 || (at > name && (isalnum((unsigned char)at[-1]) || at[-1] == '_')))
        return 0;
    if (strncmp(at + length, "()", 2) == 0)
        return length + 2;
    return length + (at[length] == ' ' ? 1 : strspn(at + length, "<>=-"));
}

/* The end of the bracketed text that starts at `at`, or NULL if it has none. */
static const char *skip_brackets(const char *name, const char *at)
{
    for (size_t depth = 0; *at; at++) {
        size_t length = operator_length(name, at);
        if (length || strncmp(at, "->", 2) == 0)
            at += length ? length - 1 : 1;
        else if (*at == '<' || *at == '(')
            depth++;
        else if ((*at == '>' || *at == ')') && --depth == 0)
            return at + 1;
    }
    return NULL;
}

char *name_shorten(const char *function)
{
    static const char anonymous[] = "(anonymous namespace)::";
    char *name = xstrdup(function), *end = name, *start = name;
    if (!strstr(function, "::") && !strchr(function, '('))
        return name;
    bool in_qualifier = false; /* Rust's <Type as Trait>. */
    for (const char *at = function; *at;) {
        size_t length = operator_length(function, at);
        if (length) {
            end = mempcpy(end, at, length);
            at += length;
        } else if (strncmp(at, anonymous, strlen(anonymous)) == 0) {
            at += strlen(anonymous);
        } else if (*at == '(' || (*at == '<' && at > function && at[-1] != ':')) {
            const char *after = skip_brackets(function, at);
            if (!after) {
                free(name);
                return xstrdup(function);
            }
            if (*at == '<')
                end = mempcpy(end, "<>", 2);
            at = after + (*at == '(' && strncmp(after, " const", 6) == 0 ? 6 : 0);
            if (after[-1] == ')' && *at == ' ' && strchr("&[", at[1]))
                break;
        } else {
            in_qualifier = *at == '<' || (in_qualifier && *at != '>');
            /* Only a template's name has its return type before it. */
            if (*at == ' ' && !in_qualifier && !memmem(name, (size_t)(end - name), "operator", 8) && strstr(at, ">("))
                start = end + 1;
            *end++ = *at++;
        }
    }
    *end = '\0';
    char *shortened = xstrdup(*start ? start : function);
    free(name);
    return shortened;
}

/* Leaves out what compilers add to a name: ".isra.0", " [clone .cold]", and Rust's "::h" with a hash. */
static char *without_suffixes(const char *function)
{
    static const char *const marks[] = {" [clone ", ".isra", ".constprop", ".part", ".cold", ".lto_priv", ".llvm."};
    char *name = xstrdup(function), *mark;
    for (size_t i = 0; i < LENGTH_OF(marks); i++)
        if ((mark = strstr(name, marks[i])))
            *mark = '\0';
    mark = strrchr(name, ':');
    if (mark && mark[1] == 'h' && strspn(mark + 2, "0123456789abcdef") == 16)
        *mark = '\0';
    return name;
}

/* glibc's debug information has the name of one version of the function. */
static const char *public_name(const char *function)
{
    return strcmp(function, "__pthread_create_2_1") == 0 ? "pthread_create" : function;
}

static const struct function_name *function_name(struct naming *naming, uint32_t string)
{
    while (naming->functions.count <= string)
        ARRAY_PUSH(&naming->functions, (struct function_name){0});
    struct function_name *name = &naming->functions.items[string];
    if (!name->text) {
        const char *function = catalog_string(naming->catalog, string);
        name->text = naming->fold ? name_shorten(public_name(function)) : xstrdup(function);
        name->plain = without_suffixes(name->text);
        name->key = key_of_text(name->plain);
    }
    return name;
}

const char *naming_function(struct naming *naming, const struct trace_frame *frame)
{
    return frame->function ? function_name(naming, frame->function)->text : NULL;
}

const char *naming_plain_function(struct naming *naming, const struct trace_frame *frame)
{
    return frame->function ? function_name(naming, frame->function)->plain : NULL;
}

char *naming_describe(struct naming *naming, const struct trace_frame *frame)
{
    const char *module = catalog_string(naming->catalog, frame->module);
    if (frame->function)
        return xstrdup(naming_function(naming, frame));
    const char *joint = !module ? "" : frame->offset > UINT32_MAX ? "@" : "+";
    return xasprintf("%s%s0x%" PRIx64, module ? basename(module) : "", joint, frame->offset);
}

uint64_t naming_key(struct naming *naming, const struct trace_frame *frame)
{
    if (frame->function)
        return function_name(naming, frame->function)->key;
    return frame->module ? ~key_of_text(basename(catalog_string(naming->catalog, frame->module))) : 0;
}

static enum role role_of(struct naming *naming, uint32_t number)
{
    while (naming->roles.count <= number)
        ARRAY_PUSH(&naming->roles, ROLE_UNTRIED);
    uint8_t *role = &naming->roles.items[number];
    if (*role != ROLE_UNTRIED)
        return *role;
    const struct trace_frame *frame = &naming->catalog->frames.items[number];
    const char *function = naming_plain_function(naming, frame);
    const char *module = catalog_string(naming->catalog, frame->module);
    bool is_runtime = MATCHES(function, wrapper_functions) || MATCHES(module, runtime_modules) ||
                      MATCHES(catalog_string(naming->catalog, frame->file), wrapper_files);
    bool is_cut = function && strcmp(function, STACK_CUT_NAME) == 0;
    *role = is_cut ? ROLE_CUT : is_runtime ? ROLE_RUNTIME : ROLE_OWN;
    return *role;
}

static bool is_folded(struct naming *naming, const struct stack_view *view, size_t at)
{
    if (role_of(naming, view->frames[at]) != ROLE_OWN)
        return true;
    /* A wrapper's own helper, in a library that was stripped of its name. */
    const struct trace_frame *frames = naming->catalog->frames.items, *frame = &frames[view->frames[at]];
    return !frame->function && at + 1 < view->count && frames[view->frames[at + 1]].module == frame->module &&
           role_of(naming, view->frames[at + 1]) != ROLE_OWN;
}

struct stack_view naming_view(struct naming *naming, uint32_t stack)
{
    catalog_list_frames(naming->catalog, stack, &naming->frames);
    struct stack_view view = {.frames = naming->frames.items, .count = naming->frames.count};
    view.outer = view.count;
    while (naming->fold && view.own < view.count && is_folded(naming, &view, view.own))
        view.own++;
    if (view.own == view.count)
        view.own = 0;
    else if (naming->fold)
        while (role_of(naming, view.frames[view.outer - 1]) == ROLE_RUNTIME)
            view.outer--;
    return view;
}

const struct trace_frame *naming_own_frame(struct naming *naming, uint32_t stack)
{
    struct stack_view view = naming_view(naming, stack);
    return &naming->catalog->frames.items[view.count ? view.frames[view.own] : 0];
}

void naming_deinit(struct naming *naming)
{
    for (size_t i = 0; i < naming->functions.count; i++) {
        free(naming->functions.items[i].text);
        free(naming->functions.items[i].plain);
    }
    free(naming->functions.items);
    free(naming->roles.items);
    free(naming->frames.items);
}
