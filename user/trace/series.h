/* One amount over time, in bounded space, and whether it rises steadily. */
#pragma once

#include "profile/figures.h"

#define SERIES_POINTS 32
/* With fewer points than this, a single step looks like a steady rise. */
#define SERIES_ENOUGH_POINTS 4

/* Zeroed, it is empty. */
struct series {
	struct series_point {
		uint64_t time_ns;
		uint64_t value;
	} points[SERIES_POINTS];
	unsigned length;
	uint64_t spacing_ns; /* the least between two points, but for the last */
};

/* Ignores a value that is not measured, or is no later than the last. */
void series_add(struct series *series, uint64_t time_ns, struct figure value);

/*
 * The rise by the minute: 0 unless it is steady, goes on to the end and comes to `least_rise`.
 * Not measured if the series is too short to tell.
 */
struct figure series_rate(const struct series *series, uint64_t least_rise);
