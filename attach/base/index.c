#include "attach/base/index.h"

#include <stdlib.h>
#include <string.h>

static uint32_t *find_slot(const struct index *index, uint64_t key)
{
    for (size_t position = hash_combine(0, key);; position++) {
        uint32_t *slot = &index->slots[position & (index->slot_count - 1)];
        if (!*slot || index->keys.items[*slot - 1] == key)
            return slot;
    }
}

static void grow(struct index *index)
{
    free(index->slots);
    index->slot_count = index->slot_count ? index->slot_count * 2 : 64;
    index->slots = xcalloc(index->slot_count, sizeof *index->slots);
    for (uint32_t number = 0; number < index->keys.count; number++)
        *find_slot(index, index->keys.items[number]) = number + 1;
}

bool index_add(struct index *index, uint64_t key, uint32_t *number)
{
    if (index->keys.count * 3 >= index->slot_count * 2)
        grow(index);
    uint32_t *slot = find_slot(index, key);
    bool is_new = !*slot;
    if (is_new) {
        ARRAY_PUSH(&index->keys, key);
        *slot = (uint32_t)index->keys.count;
    }
    *number = *slot - 1;
    return is_new;
}

bool index_find(const struct index *index, uint64_t key, uint32_t *number)
{
    uint32_t slot = index->slots ? *find_slot(index, key) : 0;
    *number = slot - 1;
    return slot != 0;
}

void index_deinit(struct index *index)
{
    free(index->keys.items);
    free(index->slots);
    *index = (struct index){0};
}

uint64_t key_of_text(const char *text)
{
    size_t length = strlen(text);
    uint64_t key = length;
    for (size_t done = 0; done < length; done += sizeof key) {
        uint64_t word = 0;
        memcpy(&word, text + done, length - done < sizeof word ? length - done : sizeof word);
        key = hash_combine(key, word);
    }
    return key;
}
