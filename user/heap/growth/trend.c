#include "heap/growth/trend.h"

#include "base/clock.h"

enum {
	MIN_GAIN_BYTES = 8192,
	/* With this many, even a trickle is no accident. */
	STEADY_RISES = 20,
	/* Nor with this many at even intervals. */
	REGULAR_RISES = 8,
	MIN_STEADY_GAIN_BYTES = 512,
};

/* A step up in the bytes that stayed until the end. */
struct rise {
	unsigned window;
	uint64_t bytes;
};

struct rises {
	struct rise at[HISTORY_WINDOWS];
	unsigned count;
};

/* The present can undo rises but makes none, since it may be the top of a swing. */
static struct rises find_rises(const struct history *history)
{
	uint64_t stayed[HISTORY_WINDOWS];
	uint64_t least = UINT64_MAX;
	struct rises rises = { .count = 0 };

	for (unsigned i = history->length; i-- > 0;)
		stayed[i] = least = MIN(least, history->floors[i]);
	for (unsigned i = 0; i + 1 < history->length; i++) {
		const uint64_t before = i ? stayed[i - 1] : 0;

		if (stayed[i] > before)
			rises.at[rises.count++] = (struct rise){ i, stayed[i] - before };
	}
	return rises;
}

/* In bytes a window, from just after one rise to just after another. */
static double pace(const struct rises *rises, unsigned from, unsigned to)
{
	double bytes = 0;

	for (unsigned i = from + 1; i <= to; i++)
		bytes += rises->at[i].bytes;
	return bytes / (rises->at[to].window - rises->at[from].window);
}

/* The first eighth of the trace is left out, as a start-up. */
static uint64_t deepest_fall(const struct history *history)
{
	uint64_t highest = 0, deepest = 0;

	for (unsigned i = history->length / 8; i < history->length; i++) {
		highest = MAX(highest, history->floors[i]);
		deepest = MAX(deepest, highest - history->floors[i]);
	}
	return deepest;
}

/* In windows. What came before the third rise may be a start-up and a wait for work. */
static unsigned longest_pause(const struct rises *rises)
{
	unsigned longest = 0;

	for (unsigned i = MIN(2, rises->count - 1); i < rises->count; i++)
		longest = MAX(longest, rises->at[i].window - rises->at[i - 1].window);
	return longest;
}

/* A cache that has filled has been quiet for longer than it ever was while it filled. */
static bool is_still_rising(const struct history *history, const struct rises *rises)
{
	const struct rise *last = &rises->at[rises->count - 1];
	const unsigned span = last->window - rises->at[0].window;
	const unsigned quiet = history->length - 1 - last->window;
	/* A buffer that doubles waits twice as long each time. */
	const bool doubles = rises->count > MIN_RISES && last->bytes > 1.5 * last[-1].bytes &&
			     last[-1].bytes > 1.5 * last[-2].bytes;

	if (doubles)
		return 5 * span >= history->length && quiet <= 2 * longest_pause(rises) + 2;
	return 4 * span >= history->length &&
	       (4 * quiet <= span || 2 * quiet <= 3 * longest_pause(rises));
}

static bool is_steady(const struct rises *rises)
{
	const double mean_pause =
		(double)(rises->at[rises->count - 1].window - rises->at[1].window) /
		MAX(rises->count - 2, 1);

	return rises->count >= STEADY_RISES ||
	       (rises->count >= REGULAR_RISES && longest_pause(rises) <= 1.1 * mean_pause + 1);
}

/* A cache of random keys fills ever more slowly, where an uneven leak only has a lull. */
static bool tails_off(const struct rises *rises, unsigned early)
{
	const unsigned last = rises->count - 1, middle = (early + last) / 2;
	const double late = pace(rises, middle, last);

	return late < 0.45 * pace(rises, early, middle) &&
	       (!early || late < 0.2 * pace(rises, 0, early));
}

/* The first third of the rises is left out, as a warm-up. The pace is in bytes a window. */
static enum trend judge_rises(const struct history *history, const struct rises *rises,
			      double *lasting_pace)
{
	if (rises->count < 2 || !is_still_rising(history, rises))
		return TREND_LEVEL;

	const unsigned last = rises->count - 1, early = last / 3;
	const double lasting = pace(rises, early, last);
	const double gain = lasting * (rises->at[last].window - rises->at[early].window);

	/* A sawtooth's last tooth rises too, but by no more than the others fell. */
	if (gain <= 2.5 * deepest_fall(history))
		return TREND_LEVEL;
	if (rises->count < MIN_RISES || gain < history->noise_bytes ||
	    gain < (is_steady(rises) ? MIN_STEADY_GAIN_BYTES : MIN_GAIN_BYTES) ||
	    tails_off(rises, early))
		return TREND_UNKNOWN;
	/* Rises that came in a burst must not claim more than the site has gained. */
	*lasting_pace = MIN(lasting, (double)history->floors[history->length - 1] /
					     (history->length - 1 - rises->at[0].window));
	return TREND_GROWING;
}

/* The window since which the floor has stayed within a twentieth of where it is. */
static unsigned level_since(const struct history *history)
{
	const uint64_t now = history->floors[history->length - 1];
	unsigned window = history->length - 1;

	while (window && history->floors[window - 1] >= now - now / 20 &&
	       history->floors[window - 1] <= now + now / 20)
		window--;
	return window;
}

void trend_judge(const struct history *history, struct site *site)
{
	const struct rises rises = find_rises(history);
	const unsigned settled = level_since(history);
	double per_window = 0;

	site->trend = judge_rises(history, &rises, &per_window);
	/* The last few entries of a cache may trickle in for long. */
	if (site->trend == TREND_UNKNOWN && 2 * settled <= history->length)
		site->trend = TREND_LEVEL;
	site->growth_bytes_per_minute = per_window * 60 * NS_PER_S / history->window_ns;
	site->level_since_ns = site->trend == TREND_LEVEL
				       ? figure_of(history->start_ns + settled * history->window_ns)
				       : NOT_MEASURED;
}
