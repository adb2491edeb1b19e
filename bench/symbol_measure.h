/* A case is run in three separate passes, so that no way of measuring disturbs another. */
#pragma once

#include "bench/symbol_cases.h"
#include "profile/profile.h"

/* Medians over the iterations. */
struct case_times {
	uint64_t iterations;
	uint64_t lookup_ns;
	uint64_t lookup_cpu_ns;
	uint64_t open_and_lookup_ns;
	uint64_t hits; /* in each */
};

/* Growth from before the open until after the last lookup, with the file still open. */
struct case_memory {
	uint64_t passes;
	struct spread allocated_bytes; /* each is all UNMEASURED if it could not be read */
	struct spread rss_bytes;
};

/* Fails if an address is found that should not be, or the reverse. */
struct error *case_measure_time(const struct symbol_case *symbol_case, uint64_t min_time_ns,
				struct case_times *times);
struct error *case_measure_memory(const struct symbol_case *symbol_case,
				  struct case_memory *memory);

/*
 * The kernel's counters, from a child that runs each case as a marked region under the BPF engine.
 * *regions gets a struct region for each case, which the profile owns.
 */
struct error *suite_count_in_kernel(const struct symbol_suite *suite, struct profile **profile,
				    const struct region **regions);

/* The allocator that serves this process. The caller frees it. */
char *own_allocator_name(void);
