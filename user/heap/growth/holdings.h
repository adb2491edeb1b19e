/* A process's live blocks, classed as its old frees are, so that the two can be weighed. */
#pragma once

#include "base/cleanup.h"
#include "heap/growth/old_frees.h"

#define GLIBC_MIN_OVERHEAD 8
#define GLIBC_MAX_OVERHEAD 23

struct site_holdings {
	struct histogram all; /* by class */
	struct histogram recent;
};

/* Blocks, and the bytes that the allocator added to them. */
struct overhead {
	double blocks;
	double bytes;
};

struct holdings {
	enum allocator allocator;
	uint64_t recent_ns; /* blocks are recent from this time on; UINT64_MAX if none is */
	struct site_holdings *sites;
	uint32_t site_count;
	struct overhead overheads[SIZE_BINS];
	struct overhead page_slack; /* what glibc adds besides, if it maps the large ones */
};

struct holdings *holdings_new(enum allocator allocator, uint32_t site_count, uint64_t recent_ns);
void holdings_free(struct holdings *holdings);
DEFINE_AUTO(holdings, holdings_free)

/* time_ns is that of their allocation. */
void holdings_add(struct holdings *holdings, uint32_t site, uint64_t size, uint64_t count,
		  uint64_t time_ns);
