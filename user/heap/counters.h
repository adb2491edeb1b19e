/* Counts one image's allocations and frees, given in order, and passes each on to the sink. */
#pragma once

#include "heap/sink.h"

/* For a free by the allocator itself, whose own blocks are never reported. */
#define IGNORE_IF_UNKNOWN UINT64_MAX

/* Counts of calls here and below are in fixed point if they are estimates. */
struct thread_counters {
	uint32_t tid; /* 0 until a thread has begun */
	char name[THREAD_NAME_BYTES];
	struct thread_counts counts;
	uint32_t open_regions;
	uint64_t releasing; /* the block that the thread has passed to realloc, or 0 */
	uint64_t releasing_size;
};

struct counters {
	struct image *image;
	uint64_t sample_bytes;
	uint64_t time_ns; /* of the current call */
	struct totals totals;
	uint64_t unmatched_frees;
	uint64_t unmatched_bytes;
	bool has_unsized_frees;
	uint64_t kept_blocks; /* by the site table */
	uint64_t max_kept_blocks;
	GPtrArray *in_realloc; /* struct thread_counters * */
	__u64 allocation_sizes[SIZE_BINS];
	__u64 free_sizes[SIZE_BINS];
};

void counters_init(struct counters *counters, struct image *image);
void counters_clear(struct counters *counters);
/* While memory is short, the site table gets no more blocks than it holds now. */
void counters_limit(struct counters *counters, bool is_short);

void counters_allocated(struct counters *counters, struct thread_counters *thread, uint64_t address,
			uint64_t size, enum allocation_function function, struct stack_ref stack);
/*
 * old_size counts only if the block is from before the fork. It is the requested size of a sample,
 * else glibc's chunk size or the size that the caller gave, else 0; or IGNORE_IF_UNKNOWN.
 */
void counters_freed(struct counters *counters, struct thread_counters *thread, uint64_t address,
		    uint64_t old_size);
void counters_failed(struct counters *counters, uint64_t size);
/* See RECORD_RELEASING. An address of 0 says that the block was kept. */
void counters_releasing(struct counters *counters, struct thread_counters *thread, uint64_t address,
			uint64_t old_size);
void counters_released(struct counters *counters, struct thread_counters *thread);

/* name is NULL at a region's end. */
void counters_region_mark(struct counters *counters, struct thread_counters *thread,
			  const char *name);

/* Moves the thread's totals into the process, and resets the thread's counters. */
void counters_thread_ended(struct counters *counters, struct thread_counters *thread);
void counters_export_thread(const struct counters *counters, const struct thread_counters *thread);
/* Sets the process's totals and histograms. */
void counters_export(const struct counters *counters);
