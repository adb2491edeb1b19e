#include "trace/series.h"

#include "base/clock.h"

#define MIN_SPAN_NS (2 * NS_PER_S)
#define PARTS 3
/* No part of a steady rise is slower than the whole by more than this factor. */
#define MAX_SLOWDOWN 4

static void thin_out(struct series *series)
{
	struct series_point *points = series->points;
	const struct series_point last = points[series->length - 1];
	unsigned kept = 1;

	series->spacing_ns = (last.time_ns - points[0].time_ns) / (SERIES_POINTS / 2) + 1;
	for (unsigned i = 1; i + 1 < series->length; i++)
		if (points[i].time_ns - points[kept - 1].time_ns >= series->spacing_ns)
			points[kept++] = points[i];
	points[kept] = last;
	series->length = kept + 1;
}

void series_add(struct series *series, uint64_t time_ns, struct figure value)
{
	struct series_point *points = series->points;
	const unsigned length = series->length;

	if (!is_measured(value) || (length && time_ns <= points[length - 1].time_ns))
		return;
	if (length > 1 &&
	    points[length - 1].time_ns - points[length - 2].time_ns < series->spacing_ns)
		series->length--;
	else if (length == SERIES_POINTS)
		thin_out(series);
	points[series->length++] = (struct series_point){ time_ns, figure_or_zero(value) };
}

static uint64_t deepest_fall(const struct series *series)
{
	uint64_t highest = 0, fall = 0;

	for (unsigned i = 0; i < series->length; i++) {
		highest = MAX(highest, series->points[i].value);
		fall = MAX(fall, highest - series->points[i].value);
	}
	return fall;
}

static double rate_between(const struct series_point *from, const struct series_point *to)
{
	return ((double)to->value - from->value) * (60 * NS_PER_S) / (to->time_ns - from->time_ns);
}

static uint64_t steady_rate(const struct series *series, unsigned first, uint64_t least_rise)
{
	const unsigned steps = series->length - 1 - first, parts = MIN(PARTS, steps);
	const struct series_point *from = &series->points[first], *to = from + steps;

	if (to->time_ns - from->time_ns < MIN_SPAN_NS ||
	    to->value < from->value + MAX(least_rise, 2 * deepest_fall(series)))
		return 0;

	const double rate = rate_between(from, to);

	for (unsigned i = 0; i < parts; i++)
		if (rate_between(from + steps * i / parts, from + steps * (i + 1) / parts) <
		    rate / MAX_SLOWDOWN)
			return 0;
	return rate;
}

struct figure series_rate(const struct series *series, uint64_t least_rise)
{
	const unsigned length = series->length;

	if (!length || series->points[length - 1].time_ns - series->points[0].time_ns < MIN_SPAN_NS)
		return NOT_MEASURED;

	const uint64_t rate = steady_rate(series, 0, least_rise);

	/* The rise may have begun late, or after the burst with which a program starts. */
	if (!rate && length >= 2 * SERIES_ENOUGH_POINTS)
		return figure_of(steady_rate(series, length / 2, least_rise));
	return figure_of(rate);
}
