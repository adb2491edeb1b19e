#include "heap/growth/holdings.h"

#include <unistd.h>

#include "memory/range.h"

struct holdings *holdings_new(enum allocator allocator, uint32_t site_count, uint64_t recent_ns)
{
	struct holdings *holdings = g_new0(struct holdings, 1);

	holdings->allocator = allocator;
	holdings->recent_ns = recent_ns;
	holdings->sites = g_new0(struct site_holdings, site_count);
	holdings->site_count = site_count;
	return holdings;
}

void holdings_free(struct holdings *holdings)
{
	if (!holdings)
		return;
	for (uint32_t i = 0; i < holdings->site_count; i++) {
		histogram_clear(&holdings->sites[i].all);
		histogram_clear(&holdings->sites[i].recent);
	}
	g_free(holdings->sites);
	g_free(holdings);
}

static uint64_t rounded_size(enum allocator allocator, uint64_t size)
{
	if (allocator == ALLOCATOR_GLIBC)
		return MAX(32, round_down(size + GLIBC_MAX_OVERHEAD, 16));
	return class_ceiling(slab_class(size_class(size)));
}

static void add_overhead(struct overhead *overhead, uint64_t count, uint64_t bytes)
{
	overhead->blocks += count;
	overhead->bytes += (double)count * bytes;
}

void holdings_add(struct holdings *holdings, uint32_t site, uint64_t size, uint64_t count,
		  uint64_t time_ns)
{
	const uint64_t rounded = rounded_size(holdings->allocator, size);
	const uint32_t bin = size_class(rounded);

	histogram_add(&holdings->sites[site].all, bin, count);
	if (time_ns >= holdings->recent_ns)
		histogram_add(&holdings->sites[site].recent, bin, count);
	add_overhead(&holdings->overheads[bin], count, rounded - size);
	if (size >= GLIBC_MIN_MMAP_BYTES)
		add_overhead(&holdings->page_slack, count, getpagesize() - rounded % getpagesize());
}
