/* Picks one allocation in about sample_bytes, and knows the picked blocks again when they go. */
#pragma once

#include "engine/preload/library/library.h"

/* Neighbours share a bucket, so that the busy part of a heap takes few cache lines here. */
HOT_INLINE uint32_t sample_bucket(uint64_t address)
{
	return (address >> 8 ^ address >> 23) % SAMPLE_BUCKETS;
}

HOT_INLINE bool may_be_sampled(uint64_t address)
{
	return LOAD(image.sampled_ways[sample_bucket(address)], relaxed);
}

/* Counts the bytes off; true with probability 1 - e^(-size / sample_bytes). */
bool sampler_picks(uint64_t size);
void sampler_remember(uint64_t address);
/* Whether the block was remembered. In a bucket that has overflowed, every block may have been. */
bool sampler_forget(uint64_t address);
