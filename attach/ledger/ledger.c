#include "attach/ledger/ledger.h"

void ledger_deinit(struct ledger *ledger)
{
    for (size_t i = 0; i < LENGTH_OF(ledger->shards); i++)
        table_deinit(&ledger->shards[i]);
}

void ledger_visit(const struct ledger *ledger, void (*visit)(void *context, uint64_t address, uint64_t value),
                  void *context)
{
    for (const struct table *shard = ledger->shards; shard < ledger->shards + LENGTH_OF(ledger->shards); shard++)
        for (size_t i = 0; i < shard->capacity; i++)
            if (shard->entries[i].key)
                visit(context, shard->entries[i].key, shard->entries[i].value);
}
