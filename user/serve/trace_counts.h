/* The counters of /metrics: sums over all the traces of one target. */
#pragma once

#include "profile/profile.h"

/* Bucket i has the sizes below SMALLEST_BUCKET << i, up to 1 GiB. The last has all larger ones. */
#define SMALLEST_BUCKET UINT64_C(16)
#define SIZE_BUCKETS 28

/* Every member is a uint64_t. */
struct trace_counts {
	uint64_t traces;
	uint64_t failed;
	uint64_t incomplete;
	uint64_t cut_short; /* by the overhead limit */
	uint64_t traced_ns;
	uint64_t overhead_ns;
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t frees;
	uint64_t freed_bytes;
	uint64_t failed_allocations;
	uint64_t allocation_sizes[SIZE_BUCKETS];
	uint64_t free_sizes[SIZE_BUCKETS];
};

void trace_counts_add(struct trace_counts *counts, const struct profile *profile);
void trace_counts_add_process(struct trace_counts *counts, const struct process *process);
/* Raises each count to the newer one. Prometheus takes any fall of a counter for a restart. */
void trace_counts_raise(struct trace_counts *counts, const struct trace_counts *newer);
