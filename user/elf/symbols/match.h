/* The one rule for which function owns an address. Every way of searching a table follows it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_ALIASES 8

struct function_entry {
	uint64_t start;
	uint64_t size;
	uint32_t name; /* position in the table's names */
};

/* The best function so far, with its first few names in the table's order. */
struct match {
	uint64_t start;
	uint64_t size;
	uint32_t name_count; /* 0 while nothing matches */
	uint32_t names[MAX_ALIASES];
};

/* Of two functions around an address, the one that starts last wins, and then the shortest. */
static inline bool lies_further_in(uint64_t start, uint64_t size, uint64_t other_start,
				   uint64_t other_size)
{
	return start > other_start || (start == other_start && size < other_size);
}

static inline void match_offer(struct match *match, uint64_t address,
			       const struct function_entry *function)
{
	if (address - function->start >= function->size)
		return;
	if (!match->name_count ||
	    lies_further_in(function->start, function->size, match->start, match->size)) {
		match->start = function->start;
		match->size = function->size;
		match->name_count = 0;
	}
	if (function->start == match->start && function->size == match->size &&
	    match->name_count < MAX_ALIASES)
		match->names[match->name_count++] = function->name;
}
