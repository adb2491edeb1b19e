/* heaptap's side of a channel's table of unwinding rules, which the library reads with no lock. */
#pragma once

#include "agent/shared/channel.h"

struct rulebook {
	struct channel *channel;
	uint64_t *addresses; /* our own copy of the keys, since the target can write to the table */
	uint32_t channel_bytes;
	uint32_t slot_count;
	uint32_t used_slots;
};

void rulebook_init(struct rulebook *book, struct channel *channel);
void rulebook_clear(struct rulebook *book);

bool rulebook_has(const struct rulebook *book, uint64_t address);
/* Does nothing once the largest table is full. */
void rulebook_publish(struct rulebook *book, uint64_t address, const struct unwind_rule *rule);
/* Only for code that has gone, so that no thread can be reading its rules. */
void rulebook_retire(struct rulebook *book, bool (*is_gone)(uint64_t address, const void *context),
		     const void *context);
