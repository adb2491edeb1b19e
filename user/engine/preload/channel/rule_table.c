#include "engine/preload/channel/rule_table.h"

#include <glib.h>

void rule_table_init(struct rule_table *table, struct channel *channel)
{
	*table = (struct rule_table){ .channel = channel,
				      .addresses = g_new0(uint64_t, MIN_RULE_SLOTS),
				      .channel_bytes = channel->bytes,
				      .slot_count = MIN_RULE_SLOTS };
	channel->rule_slots = MIN_RULE_SLOTS;
}

void rule_table_clear(struct rule_table *table)
{
	g_free(table->addresses);
}

static struct rule_slot *shared_slot(const struct rule_table *table, uint32_t index)
{
	return &table->channel->rules[table->slot_count + index];
}

/* The slot that holds the address, or else the vacant slot to put the address in. */
static uint32_t find_slot(const struct rule_table *table, uint64_t address)
{
	uint32_t vacant = UINT32_MAX;

	for (uint32_t i = rule_hash(address);; i++) {
		const uint32_t index = i & (table->slot_count - 1);

		if (table->addresses[index] == address)
			return index;
		if (table->addresses[index] <= RETIRED_ADDRESS && vacant == UINT32_MAX)
			vacant = index;
		if (table->addresses[index] == NO_ADDRESS)
			return vacant;
	}
}

bool rule_table_has(const struct rule_table *table, uint64_t address)
{
	return table->addresses[find_slot(table, address)] == address;
}

static void put(struct rule_table *table, uint64_t address, const struct unwind_rule *rule)
{
	const uint32_t index = find_slot(table, address);

	table->used_slots += table->addresses[index] == NO_ADDRESS;
	table->addresses[index] = address;
	shared_slot(table, index)->rule = *rule;
	STORE(shared_slot(table, index)->address, address, release);
}

static void grow(struct rule_table *table)
{
	g_autofree uint64_t *addresses = table->addresses;
	const struct rule_slot *old = shared_slot(table, 0);
	const uint32_t old_count = table->slot_count;

	table->slot_count *= 2;
	table->used_slots = 0;
	table->addresses = g_new0(uint64_t, table->slot_count);
	for (uint32_t i = 0; i < old_count; i++)
		if (addresses[i] > RETIRED_ADDRESS)
			put(table, addresses[i], &old[i].rule);
	STORE(table->channel->rule_slots, table->slot_count, release);
}

void rule_table_publish(struct rule_table *table, uint64_t address, const struct unwind_rule *rule)
{
	if (table->used_slots >= table->slot_count / 2 &&
	    channel_bytes(2 * table->slot_count) <= table->channel_bytes)
		grow(table);
	if (address > RETIRED_ADDRESS && table->used_slots < table->slot_count / 8 * 7)
		put(table, address, rule);
}

void rule_table_retire(struct rule_table *table,
		       bool (*is_gone)(uint64_t address, const void *context), const void *context)
{
	for (uint32_t i = 0; i < table->slot_count; i++)
		if (table->addresses[i] > RETIRED_ADDRESS && is_gone(table->addresses[i], context))
			shared_slot(table, i)->address = table->addresses[i] = RETIRED_ADDRESS;
}
