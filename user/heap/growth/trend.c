#include "heap/growth/trend.h"

#include <math.h>

/* A random walk rises by this many times its noise in about one trace of a thousand. */
#define CLEAR_DEVIATIONS 6
/* Steps at random times may be unrelated events, unless there are this many. */
#define MIN_RANDOM_STEPS 7
/* A pool that fills at the start goes on to set a new record now and then. */
#define MIN_STEPS_AFTER_WARM_UP 10
/* A leak at random times rarely pauses for as long as this many of its blocks would take. */
#define MIN_MISSING_BLOCKS 10
#define MIN_EVEN_STEPS 3
/* For even steps that did not begin with the trace. */
#define MIN_LATE_EVEN_STEPS 5

/* The least-squares line through the points from one on. */
struct line {
	double slope;
	double deviation;
};

/* The rises that lasted until the end. Those in neighbouring points are one step. */
struct steps {
	unsigned count;
	unsigned at[WINDOWS];
	double bytes[WINDOWS];
	unsigned last_rise;
};

double curve_lowest(const struct curve *curve, unsigned from, unsigned to)
{
	double lowest = INFINITY;

	for (unsigned i = from; i <= to; i++)
		lowest = MIN(lowest, curve->bytes[i]);
	return lowest;
}

double curve_highest(const struct curve *curve, unsigned from, unsigned to)
{
	double highest = -INFINITY;

	for (unsigned i = from; i <= to; i++)
		highest = MAX(highest, curve->bytes[i]);
	return highest;
}

static struct line fit_line(const struct curve *curve, unsigned from)
{
	const double count = curve->length - from, middle = (from + curve->length - 1) / 2.0;
	double sum = 0, moment = 0, squares = 0;

	for (unsigned i = from; i < curve->length; i++) {
		const double y = curve->bytes[i] - curve->bytes[from];

		sum += y;
		moment += y * (i - middle);
		squares += y * y;
	}

	const double slope = moment * 12 / (count * (count * count - 1));

	return (struct line){ slope,
			      sqrt(fdim(squares - sum * sum / count, slope * moment) / count) };
}

static double pace(const struct curve *curve, unsigned from, unsigned to)
{
	return (curve->bytes[to] - curve->bytes[from]) / (to - from);
}

/* How far chance would carry the curve: a leak only rises, so every fall is noise. */
static double noise_of(const struct curve *curve)
{
	double squares = 0, fall = 0;

	for (unsigned i = curve->length / 8 + 1; i < curve->length; i++) {
		const double change = curve->bytes[i] - curve->bytes[i - 1];

		squares += change < 0 ? change * (change + 2 * fall) : 0;
		fall = change < 0 ? fall + change : 0;
	}
	return sqrt(2 * squares);
}

/* The deviation of one step's rise, apart from slow changes of pace. */
static double unevenness(const struct curve *curve, unsigned from)
{
	double squares = 0;

	for (unsigned i = from + 4; i < curve->length; i++)
		squares += pow(curve->bytes[i] - 2 * curve->bytes[i - 2] + curve->bytes[i - 4], 2);
	return sqrt(squares / 4 / (curve->length - from - 4));
}

/* Whether the pace between two points is beyond chance above the pace between two later ones. */
static bool slows(const struct curve *curve, unsigned from, unsigned middle, double deviation,
		  double factor)
{
	const unsigned last = curve->length - 1;
	const double early = pace(curve, from, middle), late = pace(curve, middle, last);

	return late < factor * early &&
	       early - late > 3 * deviation * sqrt(1.0 / (middle - from) + 1.0 / (last - middle));
}

static struct steps find_steps(const struct curve *curve, unsigned from, double least_bytes)
{
	const unsigned last = curve->length - 1;
	struct steps steps = { .count = 0 };
	double before = curve_lowest(curve, from, last);

	for (unsigned i = from + 1; i <= last; i++) {
		const double lasting = curve_lowest(curve, i, last);

		if (lasting - before <= least_bytes)
			continue;
		if (!steps.count || steps.at[steps.count - 1] + 1 < i)
			steps.at[steps.count++] = i;
		steps.bytes[steps.count - 1] += lasting - before;
		steps.last_rise = i;
		before = lasting;
	}
	return steps;
}

static unsigned longest_pause(const struct steps *steps)
{
	unsigned longest = 0;

	for (unsigned i = 1; i < steps->count; i++)
		longest = MAX(longest, steps->at[i] - steps->at[i - 1]);
	return longest;
}

/* The pace at which a container fills, if each step is larger and later by one factor; else 0. */
static double doubling_pace(const struct curve *curve, const struct steps *steps,
			    double block_bytes)
{
	/* The last point may have only a part of a step. */
	const unsigned count =
		steps->count - (steps->count && steps->at[steps->count - 1] == curve->length - 1);

	if (count < 3)
		return 0;

	const double *bytes = &steps->bytes[count - 3];
	const unsigned *at = &steps->at[count - 3];
	const double factor = bytes[2] / bytes[1], pause = at[2] - at[1];
	/* Early steps run into each other. For a lone block, their sum may fit the factor instead.
	 */
	const double before = curve->bytes[at[1] - 1];
	const bool sizes_fit =
		is_about(bytes[1], factor * bytes[0]) ||
		(block_bytes >= bytes[2] && is_about(before + bytes[1], factor * before));
	const bool is_geometric = factor > 1.4 && factor < 4.1 && sizes_fit &&
				  fabs(pause - factor * (at[1] - at[0])) <= 1 + factor;

	return is_geometric && pause > 3 && curve->length - 1 - at[2] <= factor * (pause + 1)
		       ? bytes[1] / pause
		       : 0;
}

/* Whether no rise shows from this point on. */
static bool is_flat(const struct curve *curve, unsigned from, double block_bytes)
{
	const struct line line = fit_line(curve, from);
	const unsigned last = curve->length - 1;

	return line.slope * (last - from) <= 2 * line.deviation + 1 ||
	       curve->bytes[last] - curve_lowest(curve, from, last) <= block_bytes + 1;
}

static bool are_spread(const struct steps *steps, const struct curve *curve)
{
	return steps->count >= MIN_EVEN_STEPS &&
	       steps->last_rise - steps->at[0] >= 0.4 * (curve->length - 1);
}

static double largest_rise(const struct curve *curve, unsigned from, unsigned width)
{
	double largest = 0;

	for (unsigned i = MAX(from, width); i < curve->length; i++)
		largest = MAX(largest, curve->bytes[i] - curve->bytes[i - width]);
	return largest;
}

/* For a curve that has clearly risen. Sets the pace, in bytes a step, if the curve grows. */
static enum trend judge_rise(const struct curve *curve, double block_bytes, double *lasting_pace)
{
	const unsigned last = curve->length - 1, third = last / 3, half = last / 2;
	const unsigned jump_width = last / 8 + 1;
	const double gain = curve->bytes[last] - curve->bytes[last / 4];
	const struct steps steps = find_steps(curve, 0, gain / (8 * last));
	const unsigned quiet = last - steps.last_rise, pause = longest_pause(&steps);
	const double deviation = unevenness(curve, third);
	const double missing_bytes =
		(curve->bytes[last] - curve->bytes[0]) * quiet / MAX(steps.last_rise, 1);
	const bool may_be_pausing =
		are_spread(&steps, curve) && missing_bytes < MIN_MISSING_BLOCKS * block_bytes;

	if (!may_be_pausing && is_flat(curve, last - third, block_bytes) &&
	    (gain <= block_bytes + 1 || (quiet > 2 * pause + 1 && quiet > third) ||
	     (pause <= 3 && slows(curve, last / 4, last - third, deviation, 0.1))))
		return TREND_LEVEL;
	if (!are_spread(&steps, curve) || quiet > 1.5 * pause)
		return TREND_UNKNOWN;
	/* One jump in load makes the rise clear, and noise supplies the other steps. */
	if (gain - largest_rise(curve, last / 4 + jump_width, jump_width) <
	    CLEAR_DEVIATIONS / 2.0 * noise_of(curve))
		return TREND_UNKNOWN;
	/* A cache of random keys fills ever more slowly, and any cache stops when it is full. */
	if (slows(curve, third, last - third, deviation, 0.8))
		return TREND_UNKNOWN;
	for (unsigned tail = 2; tail < third; tail++)
		if (slows(curve, half, last - tail, deviation, 0.5))
			return TREND_UNKNOWN;

	/* The rate is taken from as much of the curve as keeps to the pace of the later half. */
	unsigned from = half;

	for (unsigned i = half; i-- > 0;) {
		if (fabs(pace(curve, i, half) - pace(curve, half, last)) >
		    3 * deviation * sqrt(1.0 / (half - i) + 1.0 / (last - half)) +
			    pace(curve, half, last) / 10)
			break;
		from = i;
	}
	while (from + 1 < steps.at[0] - MIN(steps.at[0], pause))
		from++;

	const bool warmed_up = from && pace(curve, 0, from) > pace(curve, from, last);
	const struct steps later = find_steps(curve, from, gain / (8 * last));
	const double mean_pause = (steps.at[steps.count - 1] - steps.at[0]) / (steps.count - 1.0);
	const bool is_even = !warmed_up && pause <= mean_pause + 1 &&
			     (steps.at[0] <= pause + 2 || steps.count >= MIN_LATE_EVEN_STEPS);
	/* A step that is smeared over many points counts as often as it has blocks. */
	const bool is_smooth = longest_pause(&later) <= 3 && later.count >= 4;

	if (!is_even && !is_smooth &&
	    later.count < (warmed_up ? MIN_STEPS_AFTER_WARM_UP : MIN_RANDOM_STEPS))
		return TREND_UNKNOWN;
	*lasting_pace = fit_line(curve, from).slope;
	return TREND_GROWING;
}

/* whole_block_bytes is the size of a typical block. One such step is no trend. */
static struct slope curve_judge(const struct curve *curve, double step_minutes,
				double whole_block_bytes)
{
	/* The first quarter may be a start-up. */
	const unsigned last = curve->length - 1, from = last / 4;
	const double gain = curve->bytes[last] - curve->bytes[from];
	const struct line line = fit_line(curve, from);
	double lasting_pace = line.slope;
	struct slope slope = { .is_clear = gain > 1 + CLEAR_DEVIATIONS * noise_of(curve),
			       .margin = 3 * line.deviation / (last - from) / step_minutes };

	/* A block that realloc enlarges is larger than any of its steps. */
	const double block_bytes = MIN(whole_block_bytes, largest_rise(curve, from, 2));

	if (slope.is_clear) {
		const struct steps steps = find_steps(curve, 0, gain / (8 * last));
		const double filling_pace = doubling_pace(curve, &steps, whole_block_bytes);

		slope.doubles = filling_pace > 0;
		slope.is_spread = are_spread(&steps, curve);
		slope.is_thin = !slope.doubles && steps.count < MIN_STEPS_AFTER_WARM_UP;
		lasting_pace = slope.doubles ? filling_pace : lasting_pace;
		slope.trend = slope.doubles ? TREND_GROWING
					    : judge_rise(curve, block_bytes, &lasting_pace);
	} else if (is_flat(curve, from, block_bytes)) {
		slope.trend = TREND_LEVEL;
	}
	slope.rate = lasting_pace / step_minutes;
	return slope;
}

unsigned span_windows(unsigned windows, unsigned span)
{
	return span == 1 ? MAX(2, windows / 10) : (windows + 3) / 4;
}

struct curves curves_empty(unsigned windows, double window_minutes)
{
	struct curves curves = { .of[0].length = windows, .window_minutes = window_minutes };

	for (unsigned span = 1; span < SPANS; span++)
		curves.of[span].length = windows - span_windows(windows, span) + 1;
	return curves;
}

void curves_add(struct curves *sum, const struct curves *more, double factor)
{
	for (unsigned span = 0; span < SPANS; span++)
		for (unsigned i = 0; i < sum->of[span].length; i++)
			sum->of[span].bytes[i] += factor * more->of[span].bytes[i];
	sum->live_bytes += more->live_bytes;
	sum->live_blocks += more->live_blocks;
	sum->live_samples += more->live_samples;
}

/* The last tooth of a sawtooth is held until the end, but gets no higher than the one before. */
static bool only_regains(const struct curve *level, const struct curve *held)
{
	const unsigned last = held->length - 1;
	const double least_bytes = (held->bytes[last] - held->bytes[last / 4]) / (8 * last);
	const unsigned start = find_steps(held, 0, least_bytes).at[0];

	return start > level->length / 8 &&
	       curve_highest(level, 0, start) >=
		       0.9 * curve_highest(level, start, level->length - 1);
}

/* Whether much of the curve is a rise that lasts. One long burst may drown that in a line's fit. */
static bool keeps_rising(const struct curve *curve, double block_bytes)
{
	const unsigned last = curve->length - 1, from = last / 8;
	double lowest = curve->bytes[last], gain = 0;
	unsigned rises = 0;

	for (unsigned i = last; i > from; i--) {
		const double rise = curve->bytes[i] - curve->bytes[i - 1];

		lowest = MIN(lowest, curve->bytes[i]);
		if (rise >= 1 && curve->bytes[i] <= lowest) {
			rises++;
			gain += rise;
		}
	}
	/* A long tooth of a sawtooth starts from nothing. */
	return rises > (last - from) / 4 && lowest > gain / 50 && gain > FEW_SAMPLES * block_bytes;
}

/* A change of load shifts the level, and so adds to its rate, but not to that of the held bytes. */
static double straightest_rate(const struct curves *curves, struct slope level, double block_bytes)
{
	const struct slope held =
		curve_judge(&curves->of[SPANS - 1], curves->window_minutes, block_bytes);

	return held.trend == TREND_GROWING && !level.doubles && held.rate < level.rate &&
			       2 * held.margin / held.rate < level.margin / level.rate
		       ? held.rate
		       : level.rate;
}

struct slope curves_judge(const struct curves *curves)
{
	const double block_bytes = curves->live_bytes / MAX(curves->live_samples, 1);
	struct slope first = curve_judge(&curves->of[0], curves->window_minutes, block_bytes);

	if (first.trend == TREND_GROWING)
		first.rate = straightest_rate(curves, first, block_bytes);
	for (unsigned span = 1; span < SPANS && !first.is_clear; span++) {
		struct slope held =
			curve_judge(&curves->of[span], curves->window_minutes, block_bytes);
		const double gain = held.rate * curves->window_minutes * curves->of[0].length;

		/* The troughs of a sawtooth differ by a few blocks. */
		if (held.trend == TREND_GROWING &&
		    (gain < FEW_SAMPLES * block_bytes ||
		     only_regains(&curves->of[0], &curves->of[span])))
			held.trend = TREND_UNKNOWN;
		if (held.is_clear && held.trend != TREND_LEVEL)
			return held;
		if (held.trend != TREND_LEVEL)
			first.trend = TREND_UNKNOWN;
	}
	if (!first.is_clear && keeps_rising(&curves->of[SPANS - 1], block_bytes))
		first.trend = TREND_UNKNOWN;
	return first;
}

unsigned curve_level_since(const struct curve *curve)
{
	const double now = curve->bytes[curve->length - 1];
	unsigned point = curve->length - 1;

	while (point && fabs(curve->bytes[point - 1] - now) <= now / 20)
		point--;
	return point;
}
