/* Which sites answer for a budget that was missed. */
#pragma once

#include "report/budget.h"

struct blame {
	uint64_t amount;
	struct view_call call;
};

/*
 * A new array of struct blame, largest first: what sites have gained since the baseline, which sets
 * *is_growth, or else what they have. The baseline may be NULL.
 */
GArray *blame_sites(const struct budget *budget, const struct view *view,
		    const struct view *baseline, bool *is_growth);

/* For a budget on a peak: the process that has the largest. */
const struct view_process *blame_process(const struct budget *budget, const struct view *view);
