#include "heap/growth/net_growth.h"

#include <math.h>
#include <unistd.h>

#include "base/clock.h"

/* The mean size in the bin with the most live blocks, given that the others' are mid-bin. */
static double commonest_live_size(const struct process *process)
{
	double live[SIZE_BINS] = { 0 }, bytes = process->totals.live_bytes;
	unsigned fullest = 0;

	for (uint32_t i = 0; i < process->allocation_sizes.length; i++)
		live[process->allocation_sizes.bins[i].bin] +=
			process->allocation_sizes.bins[i].count;
	for (uint32_t i = 0; i < process->free_sizes.length; i++)
		live[process->free_sizes.bins[i].bin] -= process->free_sizes.bins[i].count;
	for (unsigned bin = 0; bin < SIZE_BINS; bin++)
		fullest = live[bin] > live[fullest] ? bin : fullest;
	for (unsigned bin = 0; bin + 1 < SIZE_BINS; bin++)
		if (bin != fullest)
			bytes -= live[bin] * ((double)bin_floor(bin) + bin_floor(bin + 1) - 1) / 2;
	return bytes / MAX(live[fullest], 1);
}

/* Without blocks to look at: the old ones are taken to be like most of the new, if they can be. */
static double guess_glibc_overhead(const struct process *process)
{
	const double old_size = (double)figure_or_zero(process->unmatched_bytes) /
				figure_or_zero(process->totals.unmatched_frees);
	const double overhead = old_size - commonest_live_size(process);
	const double possible = CLAMP(overhead, GLIBC_MIN_OVERHEAD, GLIBC_MAX_OVERHEAD);

	return fabs(overhead - possible) < 8 ? possible
					     : (GLIBC_MIN_OVERHEAD + GLIBC_MAX_OVERHEAD) / 2.0;
}

static double mean_of(struct overhead overhead, double otherwise)
{
	return overhead.blocks ? overhead.bytes / overhead.blocks : otherwise;
}

/* Half the way down to the class below. */
static double guess_jemalloc_overhead(unsigned bin)
{
	return MAX(16, class_ceiling(bin) - class_ceiling(MAX(bin, 2) - 2)) / 2.0;
}

/* What the allocator added to the mean unmatched block, as it did to live ones of its class. */
static double mean_overhead(const struct old_frees *frees, const struct holdings *holdings,
			    const struct process *process)
{
	const bool is_glibc = process->allocator == ALLOCATOR_GLIBC;
	const double glibc_guess = guess_glibc_overhead(process);

	if (!frees)
		return is_glibc ? glibc_guess : 0;

	double sum =
		is_glibc ? frees->mapped * mean_of(holdings->page_slack, getpagesize() / 2.0) : 0;

	for (unsigned bin = 0; bin < SIZE_BINS; bin++)
		sum += frees->counts[bin] *
		       mean_of(holdings->overheads[bin],
			       is_glibc ? glibc_guess : guess_jemalloc_overhead(bin));
	return sum / frees->total;
}

static double per_minute(double bytes, uint64_t ns)
{
	return bytes * 60 * NS_PER_S / ns;
}

/* Over the later half of the timeline, so that a start-up does not count. */
static int64_t recent_growth_per_minute(const struct process *process)
{
	const uint64_t halfway_ns = process->start_ns + (process->end_ns - process->start_ns) / 2;

	for (guint i = process->timeline->len; i-- > 0;) {
		const struct timeline_sample *sample =
			&g_array_index(process->timeline, struct timeline_sample, i);

		if (sample->time_ns <= halfway_ns && sample->live_bytes != UNMEASURED)
			return per_minute((double)process->totals.live_bytes - sample->live_bytes,
					  process->end_ns - sample->time_ns);
	}
	return UNMEASURED_SIGNED;
}

void net_growth_set(const struct old_frees *frees, const struct holdings *holdings,
		    bool has_size_map, struct process *process)
{
	const uint64_t duration_ns = process->end_ns - process->start_ns;
	double net = process->totals.live_bytes;

	process->net_growth_bytes = process->net_growth_bytes_per_minute =
		(struct signed_figure){ 0 };
	if (has_old_frees(process)) {
		if (!is_measured(process->unmatched_bytes))
			return;
		net -= figure_or_zero(process->unmatched_bytes);
		if (process->allocator == ALLOCATOR_GLIBC ||
		    (process->allocator == ALLOCATOR_JEMALLOC && has_size_map))
			net += mean_overhead(frees, holdings, process) *
			       figure_or_zero(process->totals.unmatched_frees);
	}
	process->net_growth_bytes = signed_figure_of(llround(net));
	if (duration_ns < NS_PER_S)
		return;
	process->net_growth_bytes_per_minute = signed_figure_of(
		process->origin == ORIGIN_EXEC ? recent_growth_per_minute(process)
					       : (int64_t)per_minute(net, duration_ns));
}
