#include "agent/preload/sampler.h"

#include <string.h>

#define SIZE_FIELD ((uint64_t)(SAMPLE_BUCKETS - 1) << BUCKET_SHIFT)
#define MANTISSA_BITS 11
#define LOG_FRACTION_BITS 24
#define LN2_TIMES_2_TO_32 UINT64_C(2977044472)

struct sampled_blocks sampled;

void sampler_start(void)
{
	/* If two images drew the same numbers, their errors would add up. */
	thread.random = thread.quick_gap = thread.guarded_gap = 0;
	if (library.settings.sample_bytes && library.settings.is_self_contained &&
	    !library.is_forked)
		memset((void *)sampled.ways, BUCKET_QUICK, sizeof(sampled.ways));
}

/* SplitMix64 */
static uint64_t next_random(void)
{
	uint64_t bits = thread.random += UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

/* -log2(bits / 2^64), in fixed point. Each squaring of the mantissa yields one more bit. */
static uint64_t negative_log2(uint64_t bits)
{
	const int zeros = __builtin_clzll(bits);
	uint64_t mantissa = bits << zeros >> 32; /* from 1 to 2, with 31 bits of fraction */
	uint64_t fraction = 0;

	for (int i = 0; i < LOG_FRACTION_BITS; i++) {
		const uint64_t square = mantissa * mantissa;
		const unsigned reaches_two = square >> 63;

		fraction = fraction << 1 | reaches_two;
		mantissa = square >> (31 + reaches_two);
	}
	return ((uint64_t)(zeros + 1) << LOG_FRACTION_BITS) - fraction;
}

static uint64_t draw_gap(void)
{
	const uint64_t negative_log = negative_log2(next_random() | 1) * LN2_TIMES_2_TO_32;
	const unsigned __int128 gap =
		(unsigned __int128)negative_log * library.settings.sample_bytes >>
		(LOG_FRACTION_BITS + 32);

	return gap < UINT64_MAX ? (uint64_t)gap + 1 : UINT64_MAX;
}

bool sampler_picks(uint64_t size)
{
	uint64_t *gap =
		library.settings.is_self_contained ? &thread.quick_gap : &thread.guarded_gap;

	if (UNLIKELY(!*gap)) {
		thread.random = ticks_now() ^ (uint64_t)&thread << 20;
		*gap = draw_gap();
	}
	if (size < *gap) {
		*gap -= size;
		return false;
	}
	*gap = draw_gap();
	return true;
}

/*
 * The bucket implies 16 bits of the address, so those bits hold the size, rounded up to a mantissa
 * and a shift. A larger table would keep the library from loading under a tight ulimit -v.
 */
static uint64_t pack(struct block_body block)
{
	uint64_t shift = 0;

	for (; block.size >> MANTISSA_BITS; shift++)
		block.size = (block.size + 1) / 2;
	return (disguised(block.address) & ~SIZE_FIELD) |
	       ((shift << MANTISSA_BITS | block.size) << BUCKET_SHIFT & SIZE_FIELD);
}

static uint64_t packed_size(uint64_t packed)
{
	const uint64_t field = (packed & SIZE_FIELD) >> BUCKET_SHIFT;

	return field % (1U << MANTISSA_BITS) << (field >> MANTISSA_BITS);
}

void sampler_remember(struct block_body block)
{
	const uint32_t bucket = sample_bucket(block.address);

	for (unsigned way = 0; way < SAMPLE_WAYS; way++) {
		if (!(atomic_fetch_or(&sampled.ways[bucket], 1U << way) & 1U << way)) {
			sampled.blocks[way][bucket] = pack(block);
			return;
		}
	}
	sampled.ways[bucket] |= BUCKET_OVERFLOWED;
}

bool sampler_forget(struct block_body *block)
{
	const uint32_t bucket = sample_bucket(block->address);
	const unsigned ways = sampled.ways[bucket];

	for (unsigned rest = ways % BUCKET_OVERFLOWED; rest; rest &= rest - 1) {
		const unsigned way = __builtin_ctz(rest);
		const uint64_t packed = sampled.blocks[way][bucket];

		if (!((packed ^ disguised(block->address)) & ~SIZE_FIELD)) {
			block->size = packed_size(packed);
			sampled.blocks[way][bucket] = 0;
			sampled.ways[bucket] &= ~(1U << way);
			return true;
		}
	}
	return ways & BUCKET_OVERFLOWED;
}
