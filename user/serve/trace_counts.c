#include "serve/trace_counts.h"

static void add_sizes(uint64_t *buckets, const struct histogram *sizes)
{
	unsigned bucket = 0;

	for (uint32_t i = 0; i < sizes->length; i++) {
		while (bucket < SIZE_BUCKETS - 1 &&
		       bin_floor(sizes->bins[i].bin) >= SMALLEST_BUCKET << bucket)
			bucket++;
		buckets[bucket] += sizes->bins[i].count;
	}
}

void trace_counts_add_process(struct trace_counts *counts, const struct process *process)
{
	if (process->untraced_reason)
		return;
	counts->overhead_ns += raw_or_zero(process->overhead_ns);
	counts->allocations += process->totals.allocations;
	counts->allocated_bytes += process->totals.allocated_bytes;
	counts->frees += process->totals.frees;
	counts->freed_bytes += process->totals.freed_bytes;
	counts->failed_allocations += process->totals.failed;
	add_sizes(counts->allocation_sizes, &process->allocation_sizes);
	add_sizes(counts->free_sizes, &process->free_sizes);
}

void trace_counts_add(struct trace_counts *counts, const struct profile *profile)
{
	counts->traces++;
	counts->incomplete += !profile_is_complete(profile);
	counts->cut_short += profile->stop_reason == STOP_OVERHEAD;
	counts->traced_ns += profile->duration_ns;
	for (guint i = 0; i < profile->processes->len; i++)
		trace_counts_add_process(counts, profile->processes->pdata[i]);
}

void trace_counts_raise(struct trace_counts *counts, const struct trace_counts *newer)
{
	for (size_t at = 0; at < sizeof(*counts); at += sizeof(uint64_t))
		G_STRUCT_MEMBER(uint64_t, counts, at) = MAX(G_STRUCT_MEMBER(uint64_t, counts, at),
							    G_STRUCT_MEMBER(uint64_t, newer, at));
}
