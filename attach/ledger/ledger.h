/* The live blocks of one process: a 64-bit value for each address, at under 40 bytes a block. */
#pragma once

#include "attach/base/memory.h"
#include "track/table.h"

enum { LEDGER_SHARD_BITS = 3 };

/* All zeroes is an empty ledger. Shards grow one by one, so growth neither stalls the caller nor doubles its memory. */
struct ledger {
    struct table shards[1 << LEDGER_SHARD_BITS];
};

void ledger_deinit(struct ledger *ledger);
void ledger_visit(const struct ledger *ledger, void (*visit)(void *context, uint64_t address, uint64_t value),
                  void *context);

static inline struct table *ledger_shard(struct ledger *ledger, uint64_t address)
{
    return &ledger->shards[address * 0xd6e8feb86659fd93 >> (64 - LEDGER_SHARD_BITS)];
}

static inline void ledger_prefetch(struct ledger *ledger, uint64_t address)
{
    table_prefetch(ledger_shard(ledger, address), address);
}

/* The address is not 0. Returns true, with the value in `*replaced`, if it was still live: its free was missed. */
static inline bool ledger_add(struct ledger *ledger, uint64_t address, uint64_t value, uint64_t *replaced)
{
    bool added;
    struct table_entry *entry = xchecked(table_insert(ledger_shard(ledger, address), address, &added));
    *replaced = entry->value;
    entry->value = value;
    return !added;
}

/* Returns false if the address was not live. */
static inline bool ledger_take(struct ledger *ledger, uint64_t address, uint64_t *value)
{
    struct table *shard = ledger_shard(ledger, address);
    struct table_entry *entry = table_find(shard, address);
    if (!entry)
        return false;
    *value = entry->value;
    table_remove(shard, entry);
    return true;
}
