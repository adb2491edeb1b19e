#include "heap/growth/readings.h"

#include <math.h>

#include "base/clock.h"

static struct reading reading_at(const GArray *readings, guint index)
{
	return g_array_index(readings, struct reading, index);
}

static uint64_t time_covered_ns(const GArray *readings)
{
	return reading_at(readings, readings->len - 1).time_ns - reading_at(readings, 0).time_ns;
}

bool readings_cover(const GArray *readings, uint64_t duration_ns)
{
	return readings->len >= 2 && time_covered_ns(readings) > duration_ns / 3;
}

/* The mean level in each of `length` equal windows, with straight lines between the readings. */
static struct curve mean_levels(const GArray *readings, unsigned length)
{
	const uint64_t first_ns = reading_at(readings, 0).time_ns;
	const double window_ns = (double)time_covered_ns(readings) / length;
	struct curve curve = { .length = length };

	for (guint i = 1; i < readings->len; i++) {
		const struct reading before = reading_at(readings, i - 1);
		const struct reading after = reading_at(readings, i);
		const double from = (before.time_ns - first_ns) / window_ns;
		const double to = (after.time_ns - first_ns) / window_ns;

		for (unsigned window = from; from < to && window < to && window < length;
		     window++) {
			const double start = MAX(from, window), end = MIN(to, window + 1);
			const double share = ((start + end) / 2 - from) / (to - from);

			curve.bytes[window] +=
				(end - start) *
				(before.bytes + share * (after.bytes - before.bytes));
		}
	}
	return curve;
}

struct slope readings_judge(const GArray *readings)
{
	const double minutes = (double)time_covered_ns(readings) / (60 * NS_PER_S);
	const double gain =
		reading_at(readings, readings->len - 1).bytes - reading_at(readings, 0).bytes;

	if (readings->len < MIN_READINGS_FOR_SHAPE)
		return (struct slope){ .trend = TREND_UNKNOWN, .rate = gain / minutes };

	const unsigned windows = MIN(readings->len - 1, WINDOWS);
	struct curves curves = curves_empty(windows, minutes / windows);

	/* Without the blocks' ages, what is held through a span is the lowest level in it. */
	curves.of[0] = mean_levels(readings, windows);
	for (unsigned span = 1; span < SPANS; span++)
		for (unsigned i = 0; i < curves.of[span].length; i++)
			curves.of[span].bytes[i] =
				curve_lowest(&curves.of[0], i, i + span_windows(windows, span) - 1);
	return curves_judge(&curves);
}

static int lowest_first(const void *a, const void *b)
{
	const struct reading *left = a, *right = b;

	return (left->bytes > right->bytes) - (left->bytes < right->bytes);
}

/* A reading that was taken just as a batch was freed is far off, so means would not do. */
static double median_bytes(const GArray *readings, guint from, guint count)
{
	g_autofree struct reading *sorted =
		g_memdup2(&g_array_index(readings, struct reading, from), count * sizeof(*sorted));

	qsort(sorted, count, sizeof(*sorted), lowest_first);
	return (sorted[(count - 1) / 2].bytes + sorted[count / 2].bytes) / 2;
}

/* The usual distance of a reading from the mean of its neighbours. */
static double scatter_of(const GArray *readings)
{
	g_autoptr(GArray) distances = g_array_new(FALSE, FALSE, sizeof(struct reading));

	for (guint i = 2; i < readings->len; i++) {
		const double mean =
			(reading_at(readings, i - 2).bytes + reading_at(readings, i).bytes) / 2;
		const struct reading distance = { 0,
						  fabs(reading_at(readings, i - 1).bytes - mean) };

		g_array_append_val(distances, distance);
	}
	return median_bytes(distances, 0, distances->len);
}

struct fall readings_fall(const GArray *readings, double swing_bytes)
{
	const guint count = readings->len / 3;
	double bytes[3], minutes[3];

	for (unsigned third = 0; third < 3; third++) {
		const guint from = third * (readings->len - count) / 2;
		const guint middle = from + (count - 1) / 2;

		bytes[third] = median_bytes(readings, from, count);
		minutes[third] = (reading_at(readings, middle).time_ns +
				  reading_at(readings, middle + !(count % 2)).time_ns) /
				 (120.0 * NS_PER_S);
	}
	return (struct fall){
		.rate = MAX(fdim(bytes[1], bytes[2]) / (minutes[2] - minutes[1]),
			    (bytes[0] - bytes[2] - swing_bytes) / (minutes[2] - minutes[0])),
		.margin = 2 * scatter_of(readings) / sqrt(count) / (minutes[2] - minutes[1]),
	};
}

bool timeline_judge(const struct process *process, uint64_t until_ns, sample_figure *figure_in,
		    struct slope *out)
{
	g_autoptr(GArray) readings = g_array_new(FALSE, FALSE, sizeof(struct reading));
	uint64_t latest_ns = 0;

	FOR_EACH(const struct timeline_sample, sample, process->timeline) {
		const struct figure figure = figure_in(process, sample);
		const struct reading reading = { sample->time_ns, figure_or_zero(figure) };

		if (!is_measured(figure) || reading.time_ns < latest_ns ||
		    reading.time_ns > until_ns)
			continue;
		g_array_append_val(readings, reading);
		latest_ns = reading.time_ns;
	}
	if (!readings_cover(readings, until_ns - process->start_ns))
		return false;
	*out = readings_judge(readings);
	return true;
}
