#include "engine/preload/channel/rule_table.h"

#include <glib.h>

void rulebook_init(struct rulebook *book, struct channel *channel)
{
	*book = (struct rulebook){ .channel = channel,
				   .addresses = g_new0(uint64_t, MIN_RULE_SLOTS),
				   .channel_bytes = channel->bytes,
				   .slot_count = MIN_RULE_SLOTS };
	channel->rule_slots = MIN_RULE_SLOTS;
}

void rulebook_clear(struct rulebook *book)
{
	g_free(book->addresses);
}

static struct rule_slot *shared_slot(const struct rulebook *book, uint32_t index)
{
	return &book->channel->rules[book->slot_count + index];
}

/* The slot that holds the address, or else the one that should. */
static uint32_t find_slot(const struct rulebook *book, uint64_t address)
{
	uint32_t vacant = UINT32_MAX;

	for (uint32_t i = rule_hash(address);; i++) {
		const uint32_t index = i & (book->slot_count - 1);

		if (book->addresses[index] == address)
			return index;
		if (book->addresses[index] <= RETIRED_ADDRESS && vacant == UINT32_MAX)
			vacant = index;
		if (book->addresses[index] == NO_ADDRESS)
			return vacant;
	}
}

bool rulebook_has(const struct rulebook *book, uint64_t address)
{
	return book->addresses[find_slot(book, address)] == address;
}

static void put(struct rulebook *book, uint64_t address, const struct unwind_rule *rule)
{
	const uint32_t index = find_slot(book, address);

	book->used_slots += book->addresses[index] == NO_ADDRESS;
	book->addresses[index] = address;
	shared_slot(book, index)->rule = *rule;
	STORE(shared_slot(book, index)->address, address, release);
}

static void grow(struct rulebook *book)
{
	g_autofree uint64_t *addresses = book->addresses;
	const struct rule_slot *old = shared_slot(book, 0);
	const uint32_t old_count = book->slot_count;

	book->slot_count *= 2;
	book->used_slots = 0;
	book->addresses = g_new0(uint64_t, book->slot_count);
	for (uint32_t i = 0; i < old_count; i++)
		if (addresses[i] > RETIRED_ADDRESS)
			put(book, addresses[i], &old[i].rule);
	STORE(book->channel->rule_slots, book->slot_count, release);
}

void rulebook_publish(struct rulebook *book, uint64_t address, const struct unwind_rule *rule)
{
	if (book->used_slots >= book->slot_count / 2 &&
	    channel_bytes(2 * book->slot_count) <= book->channel_bytes)
		grow(book);
	if (address > RETIRED_ADDRESS && book->used_slots < book->slot_count / 8 * 7)
		put(book, address, rule);
}

void rulebook_retire(struct rulebook *book, bool (*is_gone)(uint64_t address, const void *context),
		     const void *context)
{
	for (uint32_t i = 0; i < book->slot_count; i++)
		if (book->addresses[i] > RETIRED_ADDRESS && is_gone(book->addresses[i], context))
			shared_slot(book, i)->address = book->addresses[i] = RETIRED_ADDRESS;
}
