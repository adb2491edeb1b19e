#include "heap/trend.h"

#include "base/clock.h"

enum {
	MIN_RISES = 3,
	MIN_GAIN_BYTES = 8192,
	/* With this many, even a trickle is no accident. */
	STEADY_RISES = 20,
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

/* A cache that has filled has been quiet for longer than it ever was while it filled. */
static bool is_still_rising(const struct history *history, const struct rises *rises)
{
	const unsigned first = rises->at[0].window, last = rises->at[rises->count - 1].window;
	const unsigned quiet = history->length - 1 - last;
	unsigned longest_pause = 0;

	/* What came before the third rise may be a start-up and a wait for work. */
	for (unsigned i = 2; i < rises->count; i++)
		longest_pause = MAX(longest_pause, rises->at[i].window - rises->at[i - 1].window);
	return 4 * (last - first) >= history->length &&
	       (4 * quiet <= last - first || 2 * quiet <= 3 * longest_pause);
}

/* In bytes a window, or 0. The first third of the rises is left out, as a warm-up. */
static double lasting_pace(const struct history *history, const struct rises *rises)
{
	if (rises->count < MIN_RISES || !is_still_rising(history, rises))
		return 0;

	const unsigned last = rises->count - 1, early = last / 3, middle = (early + last) / 2;
	const double lasting = pace(rises, early, last);
	const double gain = lasting * (rises->at[last].window - rises->at[early].window);

	if (gain < history->noise_bytes ||
	    gain < (rises->count < STEADY_RISES ? MIN_GAIN_BYTES : MIN_STEADY_GAIN_BYTES))
		return 0;
	/* A sawtooth's last tooth rises too, but by no more than the others fell. */
	if (gain <= 2.5 * deepest_fall(history))
		return 0;
	/* A cache of random keys fills ever more slowly. */
	if (pace(rises, middle, last) < 0.45 * pace(rises, early, middle))
		return 0;
	/* Rises that came in a burst must not claim more than the site has gained. */
	return MIN(lasting, (double)history->floors[history->length - 1] /
				    (history->length - 1 - rises->at[0].window));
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
	const double per_window = lasting_pace(history, &rises);

	site->trend = per_window > 0 ? TREND_GROWING : TREND_LEVEL;
	site->growth_bytes_per_minute = per_window * 60 * NS_PER_S / history->window_ns;
	site->level_since_ns =
		per_window > 0 ? UNMEASURED
			       : history->start_ns + level_since(history) * history->window_ns;
}
