/* What each call stack did. Times count from the start of the trace. */
#pragma once

#include "bpf/allocation_function.h"
#include "profile/stacks.h"

/* Saved in profiles: add only at the end. */
enum trend {
	TREND_UNKNOWN, /* too short a trace, or too little seen to tell */
	TREND_LEVEL,
	TREND_GROWING,
	TREND_TURNOVER, /* its new blocks only replace older ones, or another site's */
};

struct site {
	stack_id stack;
	bool stack_complete;
	enum allocation_function function; /* that the innermost frame called */
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t live_blocks;
	uint64_t live_bytes;
	uint64_t samples; /* allocations really seen: fewer than the above if they are estimates */
	/* The 95% margins of two estimates, in blocks, where samples have unequal weights. */
	struct figure allocations_margin;
	struct figure live_blocks_margin;
	struct figure lost_blocks; /* of the live ones: no pointer leads to them */
	struct figure lost_bytes;
	struct figure unsure_blocks; /* no pointer was found to them, but they may not be lost */
	struct figure unsure_bytes;
	const char *holder; /* the root that leads to most of its live bytes, or NULL */
	struct figure bytes_at_peak;
	struct figure temporary;
	struct figure oldest_live_ns; /* the age of its oldest live block */
	struct figure pinned_bytes;   /* free bytes that this site alone keeps resident */
	enum trend trend;
	int64_t growth_bytes_per_minute; /* 0 unless it is growing */
	int64_t rise_bytes_per_minute; /* 0 unless it clearly rises, whatever the verdict on that */
	struct figure level_since_ns;
	struct histogram sizes;
	struct histogram lifetimes; /* of freed blocks, in ns */
};

/* What one call stack allocated within a marked region, over all the passes. */
struct region_site {
	stack_id stack;
	uint32_t region; /* its index in the process's regions */
	uint64_t allocations;
	uint64_t allocated_bytes;
};

/* Memory that the program took from the kernel itself, with mmap, mremap or brk. */
struct map_site {
	stack_id stack;
	bool stack_complete;
	uint64_t calls;
	uint64_t mapped_bytes;
	uint64_t live_bytes;
	enum trend trend;
	int64_t growth_bytes_per_minute;
};

/* Waits for one of the allocator's locks, by one thread at one call site. */
struct wait_site {
	stack_id stack;
	bool stack_complete;
	uint32_t tid;
	uint64_t waits;
	uint64_t wait_ns;
};
