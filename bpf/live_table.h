/* The table of live blocks: an array of buckets, which overflows into ever larger hash maps. */
#pragma once

#include "bpf/maps.h"

#define TABLE_FULL (~0ULL)

#if FETCHING_ATOMICS
/* Blocks that are neighbours in a page get neighbouring buckets, which keeps those in the cache. */
static __always_inline struct bucket *bucket_of(__u64 key)
{
	const __u64 page_hash = (key >> 12) * 0x9e3779b97f4a7c15ULL >> 32;

	return array_at(&buckets, (page_hash + (key >> 5 & 127)) & settings.bucket_mask);
}

static __always_inline __u64 bucket_insert(__u64 key, __u64 value)
{
	struct bucket *bucket = bucket_of(key);

	if (!bucket)
		return TABLE_FULL;
#pragma unroll
	for (int i = 0; i < BUCKET_WAYS; i++)
		if (bucket->ways[i].key == key)
			return __sync_lock_test_and_set(&bucket->ways[i].value, value);
#pragma unroll
	for (int i = 0; i < BUCKET_WAYS; i++) {
		struct block_entry *way = &bucket->ways[i];

		if (!way->key && !__sync_val_compare_and_swap(&way->key, 0, key)) {
			way->value = value;
			return 0;
		}
	}
	return TABLE_FULL;
}

static __always_inline __u64 bucket_remove(__u64 key)
{
	struct bucket *bucket = bucket_of(key);

	if (!bucket)
		return 0;
#pragma unroll
	for (int i = 0; i < BUCKET_WAYS; i++) {
		struct block_entry *way = &bucket->ways[i];

		if (way->key == key) {
			const __u64 value = way->value;

			return __sync_val_compare_and_swap(&way->key, key, 0) == key ? value : 0;
		}
	}
	return 0;
}
#else
#define bucket_insert(key, value) TABLE_FULL
#define bucket_remove(key) 0
#endif

enum {
	ERROR_EXISTS = -17,
	ERROR_FULL = -7
};

/* Returns 0, TABLE_FULL, or the value of a block that was still there under the same key. */
VERIFIED_ONCE __u64 live_insert(__u64 key, __u64 value)
{
	const __u64 outcome = bucket_insert(key, value);

	if (outcome != TABLE_FULL)
		return outcome;

	struct control *state = the_control();

	/* The newest tier is the largest. */
	for (__u32 i = 1; i <= MAX_TIERS && state && i <= state->tier_count; i++) {
		void *tier = array_at(&tiers, state->tier_count - i);

		if (!tier)
			break;

		int result = bpf_map_update_elem(tier, &key, &value, BPF_NOEXIST);

		if (result && result != ERROR_FULL && result != ERROR_EXISTS)
			result = bpf_map_update_elem(tier, &key, &value, BPF_NOEXIST);
		if (!result) {
			atomic_add(&state->tier_blocks, 1);
			return 0;
		}

		__u64 *old = result == ERROR_EXISTS ? bpf_map_lookup_elem(tier, &key) : NULL;

		if (old) {
			const __u64 old_value = *old;

			*old = value;
			return old_value;
		}
	}
	return TABLE_FULL;
}

/* Returns the block's value, or 0 if there is none. */
VERIFIED_ONCE __u64 live_remove(__u64 key)
{
	const __u64 in_bucket = bucket_remove(key);

	if (in_bucket)
		return in_bucket;

	struct control *state = the_control();
	const __u32 tier_count = state ? *(volatile __u32 *)&state->tier_count : 0;

	for (__u32 i = 1; i <= MAX_TIERS && i <= tier_count; i++) {
		void *tier = array_at(&tiers, tier_count - i);
		const __u64 *found = tier ? bpf_map_lookup_elem(tier, &key) : NULL;

		if (!found)
			continue;

		/* A deleted element is reused at once. A deletion fails if its bucket is busy. */
		const __u64 value = *(const volatile __u64 *)found;

		for (int tries = 0; tries < 2; tries++) {
			if (!(int)bpf_map_delete_elem(tier, &key)) {
				atomic_add(&state->tier_blocks, -1);
				break;
			}
		}
		return value;
	}
	return 0;
}
