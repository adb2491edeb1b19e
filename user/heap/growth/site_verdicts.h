/* Which sites grow, alone or in groups. */
#pragma once

#include "heap/growth/census.h"
#include "stacks/stack_table.h"

/* Rates are in bytes a minute. */
struct heap_verdict {
	struct slope whole;   /* of all blocks together, at rounded sizes */
	bool has_whole;	      /* false if it is unknown what the old blocks gave back */
	double rate;	      /* of all that grows, at requested sizes, with a site or without */
	double smallest_leak; /* that would have shown at any site */
	bool has_suspects;
	bool needs_no_whole; /* it has none, but the sites alone decide */
};

/* Sets the trend, rate and level_since_ns of each struct site. */
struct heap_verdict judge_sites(const struct census *census, GArray *sites,
				const struct stack_table *stacks);
