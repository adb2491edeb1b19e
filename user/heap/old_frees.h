/* The frees of blocks from before an attach or a fork, counted by size. */
#pragma once

#include "base/units.h"
#include "profile/profile.h"

/* The class of a block is the size_bin() of its rounded size. */
#define UNKNOWN_CLASS SIZE_BINS
#define SIZE_CLASSES (SIZE_BINS + 1)

#define GLIBC_MIN_OVERHEAD 8
#define GLIBC_MAX_OVERHEAD 23
#define GLIBC_MIN_MMAP_BYTES (128 * KIB)

struct checkpoint {
	uint64_t age_ns;
	uint64_t counts[SIZE_CLASSES];
};

struct old_frees {
	uint64_t start_ns;
	uint64_t counts[SIZE_CLASSES];
	uint64_t total;
	uint64_t mapped;   /* large blocks of whole pages */
	uint64_t reused;   /* blocks whose class we have from the next one at their address */
	uint64_t *vacated; /* recent addresses of unknown class, by hash; or NULL */
	/* Each is twice as old as the one before, so `older` is a quarter to half of the way in. */
	struct checkpoint older, newer;
};

struct old_frees *old_frees_new(uint64_t start_ns);
void old_frees_free(struct old_frees *frees);

/* The size is as the allocator rounds it, or UNMEASURED. */
void old_frees_add(struct old_frees *frees, uint64_t time_ns, uint64_t address, uint64_t size);
/* Allocators that hide sizes keep blocks by size, and soon hand a freed one out again. */
void old_frees_see_allocation(struct old_frees *frees, uint64_t address, uint64_t size);
/* Moves the checkpoints on. */
void old_frees_pass_time(struct old_frees *frees, uint64_t time_ns);

/* Whether the process has freed blocks that it had before the trace. */
bool has_old_frees(const struct process *process);
/* A size as the process's allocator would report it of an old block. */
uint64_t rounded_size(const struct process *process, uint64_t size);

/* Live blocks of one site, to set against the old ones. */
struct holding {
	uint32_t site; /* an index into the process's */
	uint32_t count;
	uint64_t size;
	uint64_t time_ns; /* of their allocation */
};
