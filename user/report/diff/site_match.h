/* Finds the same call sites in two profiles, even of different builds. See docs/diff.md. */
#pragma once

#include "report/view/view.h"

enum side {
	SIDE_OLD,
	SIDE_NEW,
	SIDE_COUNT,
};

/* One site in all the processes of both profiles. Where it is absent, its sum has no sites. */
struct site_change {
	struct site_sum sums[SIDE_COUNT];
	struct view_call call; /* one of those that changed, from the new profile if it can be */
	enum side call_side;
};

/* Fails for a scan and a trace. */
struct error *sites_check_comparable(const struct view *old_view, const struct view *new_view);
/* A new array of struct site_change, changed or not. The views must outlive it. */
GArray *sites_match(const struct view *old_view, const struct view *new_view);
/* The same for one view, as the new side: each site once, however many processes share it. */
GArray *sites_merge(const struct view *view);

/* New less old, or UNMEASURED_SIGNED. */
static inline int64_t figure_change(uint64_t old_figure, uint64_t new_figure)
{
	if (old_figure == UNMEASURED || new_figure == UNMEASURED)
		return UNMEASURED_SIGNED;
	return (int64_t)(new_figure - old_figure);
}

static inline int64_t site_change_in(const struct site_change *change, enum metric metric)
{
	return figure_change(change->sums[SIDE_OLD].of[metric], change->sums[SIDE_NEW].of[metric]);
}

/* A new array of those (const struct site_change *) that changed in a metric, most first. */
GPtrArray *site_changes_rank(const GArray *changes, enum metric metric);
