/* What changed between two scans, by holder and by kind. */
#pragma once

#include "report/diff/site_match.h"

struct group_change {
	const char *name;
	struct block_group sides[SIDE_COUNT]; /* zeros where the group is absent */
};

enum grouping {
	BY_HOLDER,
	BY_KIND,
	GROUPING_COUNT,
};

/* A new array of the struct group_change that changed, the largest change in bytes first. */
GArray *groups_match(const struct view *const *views, enum grouping grouping);

static inline int64_t group_change_bytes(const struct group_change *change)
{
	return (int64_t)(raw_or_zero(change->sides[SIDE_NEW].bytes) -
			 raw_or_zero(change->sides[SIDE_OLD].bytes));
}
