/* heaptap's side of a channel's table of unwinding rules, which the library reads with no lock. */
#pragma once

#include "agent/shared/channel.h"

struct rule_table {
	struct channel *channel;
	uint64_t *
		addresses; /* a private copy of the keys, since the target can write to the table */
	uint32_t channel_bytes;
	uint32_t slot_count;
	uint32_t used_slots;
};

void rule_table_init(struct rule_table *table, struct channel *channel);
void rule_table_clear(struct rule_table *table);

bool rule_table_has(const struct rule_table *table, uint64_t address);
/* Does nothing once the largest table is full. */
void rule_table_publish(struct rule_table *table, uint64_t address, const struct unwind_rule *rule);
/* Only for code that has gone, so that no thread can be reading its rules. */
void rule_table_retire(struct rule_table *table,
		       bool (*is_gone)(uint64_t address, const void *context), const void *context);
