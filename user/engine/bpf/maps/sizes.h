/* Shares the memory cap out among the maps. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define MAX_SLOTS 32768

struct map_sizes {
	bool has_buckets;
	bool hashes_are_lazy;
	bool rate_adapts; /* --inject bounds the samples a second */
	uint32_t ring_bytes;
	uint32_t buckets;
	uint32_t stack_extents;
	uint32_t threads;
	uint32_t processes;
	uint32_t chunk_slots; /* slots are added in chunks, since adding waits for the kernel */
	uint32_t spare_slots; /* so many new images can count before we have heard of any */
	uint32_t first_tier;
	uint64_t fixed_bytes;	  /* all but the tiers */
	uint64_t max_tier_blocks; /* in all tiers together */
};

/* Fills in the rest from the first two fields. */
struct error *map_sizes_plan(struct map_sizes *sizes, uint64_t max_bytes, bool has_stacks);

/* The capacity of the next tier, or 0 if the tiers have room enough or the cap allows no more. */
uint32_t map_sizes_next_tier(const struct map_sizes *sizes, uint64_t capacity, uint64_t blocks);
/* The kernel memory of tiers that have this capacity and hold this many blocks. */
uint64_t map_sizes_tier_bytes(const struct map_sizes *sizes, uint64_t capacity, uint64_t blocks);
