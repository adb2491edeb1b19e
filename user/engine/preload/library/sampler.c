#include "engine/preload/library/sampler.h"

#include <math.h>
#include <string.h>

void sampler_start(void)
{
	/* If two images drew the same numbers, their errors would add up. */
	thread.random = thread.quick_gap = thread.guarded_gap = 0;
	if (library.settings.sample_bytes && library.settings.is_self_contained)
		memset((void *)image.sampled_ways, BUCKET_QUICK, sizeof(image.sampled_ways));
}

/* SplitMix64 */
static uint64_t next_random(void)
{
	uint64_t bits = thread.random += UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

/* -ln(bits / 2^64), to six places: the target may have no libm. */
static double negative_log(uint64_t bits)
{
	const int zeros = __builtin_clzll(bits);
	const double fraction = (double)(bits << zeros) * 0x1p-64;
	const double ratio = (1 - fraction) / (1 + fraction);
	double series = 0;

	for (int term = 11; term > 0; term -= 2)
		series = series * ratio * ratio + 1.0 / term;
	return zeros * M_LN2 + 2 * ratio * series;
}

static uint64_t draw_gap(void)
{
	const double gap = negative_log(next_random() | 1) * (double)library.settings.sample_bytes;

	return gap < 0x1p63 ? (uint64_t)gap + 1 : UINT64_MAX;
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

void sampler_remember(uint64_t address)
{
	const uint32_t bucket = sample_bucket(address);

	for (unsigned way = 0; way < SAMPLE_WAYS; way++) {
		if (!(atomic_fetch_or(&image.sampled_ways[bucket], 1U << way) & 1U << way)) {
			image.sampled[way][bucket] = address;
			return;
		}
	}
	image.sampled_ways[bucket] |= BUCKET_OVERFLOWED;
}

bool sampler_forget(uint64_t address)
{
	const uint32_t bucket = sample_bucket(address);
	const unsigned ways = image.sampled_ways[bucket];

	for (unsigned rest = ways % BUCKET_OVERFLOWED; rest; rest &= rest - 1) {
		const unsigned way = __builtin_ctz(rest);

		if (image.sampled[way][bucket] == address) {
			image.sampled[way][bucket] = 0;
			image.sampled_ways[bucket] &= ~(1U << way);
			return true;
		}
	}
	return ways & BUCKET_OVERFLOWED;
}
