#include "engine/bpf/maps/sizes.h"

#include "base/address_limit.h"
#include "base/units.h"
#include "bpf/layout.h"
#include "stacks/stack_budget.h"

#define MIN_MEMORY MIB
#define MIN_RING_BYTES (64 * KIB) /* a page, on any kernel */
#define MAX_RING_BYTES (256 * MIB)
/* Holds two seconds of one process's samples under --inject, with stacks of 8 KiB. */
#define SAMPLES_RING_BYTES_PER_CPU (8 * MIB)
#define HASH_SLOT_BYTES 16
#define HASH_ELEMENT_BYTES 72
#define SITE_TABLE_BLOCK_BYTES 64 /* a block's share of the tables in user space */
#define LARGEST_TIER (UINT64_C(1) << 27)
/* What a busy target allocates while a tier is being added. */
#define HEADROOM_BLOCKS (768 * KIB)

static uint64_t floor_power_of_two(uint64_t number)
{
	return number ? UINT64_C(1) << (g_bit_storage(number) - 1) : 0;
}

/* How many things of that size to have: as many as wanted, if the share allows. */
static uint32_t fit(uint64_t wanted, uint64_t share_bytes, uint64_t each_bytes)
{
	return MAX(floor_power_of_two(MIN(wanted, share_bytes / each_bytes)), 1);
}

struct error *map_sizes_plan(struct map_sizes *sizes, uint64_t max_bytes, bool has_stacks)
{
	const uint64_t wanted_buckets = has_stacks ? 64 * KIB : 32 * KIB;
	const uint64_t wanted_ring_bytes =
		!has_stacks ? 4 * MIB
		: sizes->rate_adapts
			? MIN(SAMPLES_RING_BYTES_PER_CPU * g_get_num_processors(), MAX_RING_BYTES)
			: MAX_RING_BYTES;
	const uint64_t thread_bytes =
		HASH_SLOT_BYTES +
		(sizes->hashes_are_lazy ? 0 : HASH_ELEMENT_BYTES + sizeof(struct thread_state));

	if (max_bytes < MIN_MEMORY)
		return error_hint(
			error_usage("%s of memory is too little for heaptap's tables",
				    format_size(max_bytes).text),
			"give --max-memory %s or more%s", format_size(MIN_MEMORY).text,
			address_limit_room() == NO_ADDRESS_LIMIT ? "" : "; " ADDRESS_LIMIT_HINT);
	sizes->ring_bytes = MAX(fit(wanted_ring_bytes, max_bytes / 4, 1), MIN_RING_BYTES);
	sizes->buckets =
		fit(sizes->has_buckets ? wanted_buckets : 1, max_bytes / 8, sizeof(struct bucket));
	sizes->stack_extents =
		fit(has_stacks ? 32 * KIB : 1, max_bytes / 8, sizeof(struct stack_extent));
	sizes->threads =
		fit(sizes->hashes_are_lazy ? 32 * KIB : 8 * KIB, max_bytes / 16, thread_bytes);
	sizes->processes = sizes->threads / 2;
	sizes->chunk_slots =
		fit(has_stacks ? 512 : 128, max_bytes / 4, sizeof(struct image_counts));
	sizes->spare_slots = sizes->chunk_slots / 2;
	sizes->fixed_bytes = sizes->ring_bytes + sizes->buckets * sizeof(struct bucket) +
			     sizes->stack_extents * sizeof(struct stack_extent) +
			     sizes->threads * thread_bytes + sizes->processes * HASH_SLOT_BYTES +
			     sizes->chunk_slots * sizeof(struct image_counts) +
			     sizeof(struct control) + SITE_SLOTS * sizeof(struct site_slot);

	const uint64_t left_bytes = max_bytes - sizes->fixed_bytes;
	const uint64_t stack_bytes =
		has_stacks ? MIN(max_bytes / STACK_BUDGET_SHARE, left_bytes / 2) : 0;

	sizes->max_tier_blocks =
		(left_bytes - stack_bytes) /
		(HASH_SLOT_BYTES + HASH_ELEMENT_BYTES + (has_stacks ? SITE_TABLE_BLOCK_BYTES : 0));
	sizes->first_tier =
		fit(sizes->hashes_are_lazy ? 256 * KIB : 128 * KIB, sizes->max_tier_blocks, 1);
	return NULL;
}

uint32_t map_sizes_next_tier(const struct map_sizes *sizes, uint64_t capacity, uint64_t blocks)
{
	const uint64_t wanted = CLAMP(2 * floor_power_of_two(capacity), 2 * MIB, LARGEST_TIER);
	const uint64_t allowed = floor_power_of_two(sizes->max_tier_blocks - capacity);

	if (blocks < sizes->first_tier / 8 ||
	    blocks + MAX(capacity / 4, HEADROOM_BLOCKS) < capacity || allowed < capacity / 16)
		return 0;
	return MIN(wanted, allowed);
}

uint64_t map_sizes_tier_bytes(const struct map_sizes *sizes, uint64_t capacity, uint64_t blocks)
{
	return capacity * HASH_SLOT_BYTES +
	       (sizes->hashes_are_lazy ? blocks : capacity) * HASH_ELEMENT_BYTES;
}
