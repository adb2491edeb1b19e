/* The frees of blocks from before an attach or a fork, counted by size. */
#pragma once

#include "base/flat_table.h"
#include "base/units.h"
#include "profile/profile.h"

#define UNKNOWN_CLASS SIZE_BINS
#define SIZE_CLASSES (SIZE_BINS + 1)

#define GLIBC_MIN_MMAP_BYTES (128 * KIB)

/* Classes end on the sizes that allocators round up to, so theirs are unions of ours. */
static inline uint32_t size_class(uint64_t size)
{
	return size_bin((size - !!size) | 15);
}

static inline uint64_t class_ceiling(uint32_t class)
{
	return class < SIZE_BINS - 1 ? bin_floor(class + 1) : INT64_MAX;
}

/* jemalloc has four classes for each power of two, half as many as we. Others are much alike. */
static inline uint32_t slab_class(uint32_t class)
{
	return class | 1;
}

struct checkpoint {
	uint64_t age_ns;
	uint64_t counts[SIZE_CLASSES];
};

struct old_frees {
	uint64_t start_ns;
	uint64_t counts[SIZE_CLASSES];
	uint64_t total;
	uint64_t mapped; /* large blocks of whole pages */
	/* Each is twice as old as the one before, so `older` is a quarter to half of the way in. */
	struct checkpoint older, newer;

	/* Allocators that hide sizes keep blocks by size, so a later one at an address tells. */
	struct flat_table vacated;
	uint64_t reused;
	uint64_t forgotten;	     /* for lack of room, before they were reused */
	double vacant_ns[SIZE_BINS]; /* until they were, in all */
};

struct old_frees *old_frees_new(uint64_t start_ns);
void old_frees_free(struct old_frees *frees);

/* The size may be UNMEASURED, and the weight is then 1. */
void old_frees_add(struct old_frees *frees, uint64_t time_ns, uint64_t address, uint64_t size,
		   uint64_t weight);
void old_frees_see_allocation(struct old_frees *frees, uint64_t time_ns, uint64_t address,
			      uint64_t size);
/*
 * A cache may have had room for a while, and only then begun to evict. Returns the time of `older`
 * if the frees began in the first half of the process's trace, and else UINT64_MAX.
 */
uint64_t old_frees_recent_ns(struct old_frees *frees, const struct process *process);

/* Whether the process has freed blocks that it had before the trace. */
bool has_old_frees(const struct process *process);
