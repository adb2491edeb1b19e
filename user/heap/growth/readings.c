#include "heap/growth/readings.h"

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
