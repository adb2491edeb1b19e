/* Picks one allocation in about sample_bytes, and recognizes the picked blocks when freed. */
#pragma once

#include "agent/preload/library.h"

/* The bits of a bucket above those of its ways. */
#define BUCKET_OVERFLOWED (1U << SAMPLE_WAYS)
#define BUCKET_QUICK (2U << SAMPLE_WAYS)

/* Neighbours share a bucket, so that the busy part of a heap takes few cache lines here. */
HOT_INLINE uint32_t sample_bucket(uint64_t address)
{
	return (address >> 8) % SAMPLE_BUCKETS;
}

/* One load tells that the image has started, that it samples, and that the block was not picked. */
HOT_INLINE bool is_known_unsampled(const void *block)
{
	return LOAD(image.sampled_ways[sample_bucket((uint64_t)block)], relaxed) == BUCKET_QUICK;
}

void sampler_start(void);
/* Counts the bytes off; true with probability 1 - e^(-size / sample_bytes). */
bool sampler_picks(uint64_t size);
void sampler_remember(uint64_t address);
/* Whether the block was remembered. In a bucket that has overflowed, every block may have been. */
bool sampler_forget(uint64_t address);
