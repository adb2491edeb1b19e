/* Which sites answer for a budget that was missed. */
#pragma once

#include "report/check/budget.h"

struct blame {
	uint64_t amount;
	struct view_call call;
};

/* Initialise the two views only. The matching of their sites is cached for later budgets. */
struct blamer {
	const struct view *view;
	const struct view *baseline; /* or NULL */
	GArray *changes;	     /* struct site_change; these two are NULL until needed */
	GArray *merged;
};

void blamer_clear(struct blamer *blamer);

/*
 * A new array of struct blame, largest first: what sites have gained since the baseline, which sets
 * *is_growth, or else what they have.
 */
GArray *blame_sites(struct blamer *blamer, const struct budget *budget, bool *is_growth);

/* For a budget on a peak: the process that has the largest. */
const struct view_process *blame_process(const struct budget *budget, const struct view *view);
