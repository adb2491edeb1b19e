/* Picks one allocation in about sample_bytes, and recognizes the picked blocks when freed. */
#pragma once

#include "agent/preload/library.h"

#define SAMPLE_BUCKETS (1U << 16)
#define SAMPLE_WAYS 6
#define BUCKET_SHIFT 8

/* The live sampled blocks. A fork's child inherits the table, and so reports their frees too. */
struct sampled_blocks {
	_Alignas(CACHE_LINE) _Atomic uint8_t ways[SAMPLE_BUCKETS]; /* a bit for each way in use */
	_Atomic uint64_t blocks[SAMPLE_WAYS][SAMPLE_BUCKETS];	   /* see pack() */
};

extern HIDDEN struct sampled_blocks sampled;

/* The bits of a bucket above those of its ways. */
#define BUCKET_OVERFLOWED (1U << SAMPLE_WAYS)
#define BUCKET_QUICK (2U << SAMPLE_WAYS)

/* Neighbours share a bucket, so that the busy part of a heap takes few cache lines here. */
HOT_INLINE uint32_t sample_bucket(uint64_t address)
{
	return (address >> BUCKET_SHIFT) % SAMPLE_BUCKETS;
}

/* One load tells that the library has started, that it samples, and that the block is no sample. */
HOT_INLINE bool is_known_unsampled(const void *block)
{
	return LOAD(sampled.ways[sample_bucket((uint64_t)block)], relaxed) == BUCKET_QUICK;
}

void sampler_start(void);
/* Counts the bytes off; true with probability 1 - e^(-size / sample_bytes). */
bool sampler_picks(uint64_t size);
void sampler_remember(struct block_body block);
/*
 * Whether the block was remembered; if so, sets its size. In a bucket that has overflowed, every
 * block may have been.
 */
bool sampler_forget(struct block_body *block);
