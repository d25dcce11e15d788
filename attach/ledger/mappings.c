#include "attach/ledger/mappings.h"

#include "attach/base/memory.h"

#include <search.h>
#include <stdlib.h>

struct live_mapping {
    struct mapping_origin origin;
    size_t piece_count;
};

struct mapping_piece {
    uint64_t start, end;
    struct live_mapping *mapping;
};

struct mappings {
    void *pieces;
    struct mapping_origin last_removed;
    mapping_release_fn *release;
    void *context;
};

/* Overlapping ranges compare equal, so a search finds some piece of a range. */
static int piece_compare(const void *left, const void *right)
{
    const struct mapping_piece *a = left, *b = right;
    return a->end <= b->start ? -1 : b->end <= a->start;
}

static void piece_add(struct mappings *mappings, uint64_t start, uint64_t end, struct live_mapping *mapping)
{
    if (start >= end)
        return;
    struct mapping_piece *piece = xcalloc(1, sizeof *piece);
    *piece = (struct mapping_piece){start, end, mapping};
    mapping->piece_count++;
    xchecked(tsearch(piece, &mappings->pieces, piece_compare));
}

static void piece_destroy(void *item)
{
    struct mapping_piece *piece = item;
    if (--piece->mapping->piece_count == 0)
        free(piece->mapping);
    free(piece);
}

struct mappings *mappings_create(mapping_release_fn *release, void *context)
{
    struct mappings *mappings = xcalloc(1, sizeof *mappings);
    mappings->release = release;
    mappings->context = context;
    return mappings;
}

void mappings_destroy(struct mappings *mappings)
{
    tdestroy(mappings->pieces, piece_destroy);
    free(mappings);
}

void mappings_remove(struct mappings *mappings, uint64_t address, uint64_t length)
{
    struct mapping_piece range = {.start = address, .end = address + length}, **found;
    if (length)
        mappings->last_removed = (struct mapping_origin){0};
    while (range.start < range.end && (found = tfind(&range, &mappings->pieces, piece_compare))) {
        struct mapping_piece *piece = *found;
        uint64_t start = piece->start > range.start ? piece->start : range.start;
        uint64_t end = piece->end < range.end ? piece->end : range.end;
        tdelete(piece, &mappings->pieces, piece_compare);
        piece_add(mappings, piece->start, start, piece->mapping);
        piece_add(mappings, end, piece->end, piece->mapping);
        mappings->last_removed = piece->mapping->origin;
        mappings->release(mappings->context, &piece->mapping->origin, end - start, piece->mapping->piece_count == 1);
        piece_destroy(piece);
    }
}

bool mappings_add(struct mappings *mappings, uint64_t address, uint64_t length, struct mapping_origin *origin)
{
    if (!origin->flags) {
        origin->protection = mappings->last_removed.protection;
        origin->flags = mappings->last_removed.flags;
    }
    if (address >= address + length)
        return false;
    mappings_remove(mappings, address, length);
    struct live_mapping *mapping = xcalloc(1, sizeof *mapping);
    mapping->origin = *origin;
    piece_add(mappings, address, address + length, mapping);
    return true;
}
