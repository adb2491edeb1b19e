/* The corpus of test_growth_corpus.c. To add a shape, add a row. */
#include "growth_shapes.h"

#include <glib.h>
#include <math.h>

static double uneven_teeth(double time, double x, double phase)
{
	const double teeth = time / x + phase;

	return fmod(teeth, 1) * (0.75 + sin(1000 * phase * ceil(teeth)) / 4);
}

/* Its pace swings between a half and one and a half, with the period x. */
static double under_load(double time, double x, double phase)
{
	return time + x / (4 * M_PI) * (1 + sin((time / x + phase) * 2 * M_PI));
}

/* It rests for half of each period x. */
static double with_pauses(double time, double x, double phase)
{
	const double periods = time / x + phase;

	return x * (floor(periods) + fmin(2 * fmod(periods, 1), 1));
}

static double ramp(double time, double from, double length)
{
	return fmin(fmax((time - from) / length, 0), 1);
}

/* The new copy is built before the old one goes. */
static double reloads(double time, double x, double phase)
{
	const double part = fmod(time / x + phase, 1);

	return 1 + ramp(part, 0.8, 0.2);
}

/* Five buckets, of which the oldest is dropped in each period. */
static double buckets(double time, double x, double phase)
{
	return 0.8 + fmod(time / x + phase, 1) / 5;
}

static double more_traffic(double time, double x, double phase)
{
	return 0.5 + ramp(time, 0.15 + phase / 2, x) / 2;
}

static double flushed(double time, double x, double phase)
{
	const double flush = 0.1 + 0.3 * phase;

	return time < flush ? 1 : ramp(time, flush, x);
}

/* A queue whose consumer stops for the time x, and then catches up. */
static double stalled(double time, double x, double phase)
{
	const double from = phase * (0.85 - x);

	return 0.05 + ramp(time, from, x) - ramp(time, from + x, 0.08);
}

/* Jobs that hold their memory for a third of each period. One is running as the trace ends. */
static double jobs(double time, double x, double phase)
{
	return fmod((1 - time) / x + phase / 4, 1) < 1.0 / 3;
}

static double stages(double time, double x, double phase)
{
	return fmin(floor(5 * time / x + phase), 5) / 5;
}

static double s_curve(double time, double x, double phase)
{
	return 1 / (1 + exp((0.25 + phase / 5 - time) / x));
}

static double arrives(double time, double x, G_GNUC_UNUSED double phase)
{
	return time / x;
}

static double leaves(double time, double x, G_GNUC_UNUSED double phase)
{
	return 1 - time / x;
}

/* A pool that is filled to its high mark at once, and used down to its low mark. */
static double topped_up(double time, double x, double phase)
{
	return 1 - fmod(time / x + phase, 1) / 2;
}

static double released(double time, double x, G_GNUC_UNUSED double phase)
{
	return time < x;
}

/* Its pace goes from 1 - x to 1 + x. */
static double changing_pace(double time, double x, G_GNUC_UNUSED double phase)
{
	return time * (1 - x + x * time);
}

/* Twelve of them, at uneven times and of uneven sizes. */
static double storms(double time, double x, double phase)
{
	double sum = 0;

	for (int i = 0; i < 12; i++)
		sum += ramp(time, (i + 0.45 + 0.4 * sin(999 * phase * (i + 1))) / 12, x) *
		       (1 + 0.6 * sin(777 * phase * (i + 1)));
	return sum / 12;
}

/* clang-format off */
#define MANY { 500, 2000 }
#define SOME { 100, 500 }
#define FEW { 20, 60 }
#define CACHE(...) { FULL, MANY, .turns = { 0.3, 4 }, __VA_ARGS__ }
#define LEAK(...) { STEADY, SOME, __VA_ARGS__ }
#define REFILL(...) { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, .caller = REFILLS, __VA_ARGS__ }
#define TEETH(...) { SAWTOOTH, SOME, { 0.04, 0.22 }, __VA_ARGS__ }

const struct shape growth_shapes[] = {
	{ "FIFO cache", .roles = { CACHE(.order = OLDEST) } },
	{ "FIFO cache of mixed sizes", .roles = { CACHE(.order = OLDEST, .sizing = UNIFORM) } },
	{ "FIFO cache of skewed sizes", .roles = { CACHE(.order = OLDEST, .sizing = SKEWED) } },
	{ "random cache", .roles = { CACHE(.order = ANY) } },
	{ "random cache of mixed sizes", .roles = { CACHE(.order = ANY, .sizing = UNIFORM) } },
	{ "random cache of skewed sizes", .roles = { CACHE(.order = ANY, .sizing = SKEWED) } },
	{ "slow cache", .roles = { { FULL, MANY, .turns = { 0.02, 0.3 }, OLDEST, .sizing = UNIFORM } } },
	{ "small cache of skewed sizes", .roles = { { FULL, FEW, .turns = { 0.3, 2 }, ANY, .sizing = SKEWED } } },
	{ "cache of many stacks", .roles = { CACHE(.order = ANY, .sizing = UNIFORM, .caller = SPREAD) } },
	{ "cache across JIT tiers", .roles = { CACHE(.order = OLDEST, .caller = TIERS) } },
	{ "cache with dropped stacks", .roles = { { FULL, MANY, .turns = { 0.5, 1 }, ANY, .caller = DROPPED } } },
	{ "two caches", .roles = { CACHE(.order = ANY, .sizing = SKEWED), CACHE(.order = OLDEST) } },
	{ "refill", .roles = { { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, .caller = REFILLS } } },
	{ "refill after a slow start", .roles = { { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, .caller = REFILLS,
		.start = { 0.1, 0.6 } } } },
	{ "random refill", .roles = { { FULL, MANY, .turns = { 0.1, 1 }, ANY, UNIFORM, REFILLS } } },
	{ "refill with smaller blocks", .roles = { { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, .caller = RESIZES } } },
	{ "refill beside teeth", .roles = { { FULL, MANY, .turns = { 0.1, 1 }, OLDEST, SHARED_SIZE, REFILLS },
				   TEETH(.sizing = SHARED_SIZE) } },
	{ "warm-up", .roles = { { FILLS, MANY, .x = { 0.05, 0.8 } } } },
	{ "small warm-up", .roles = { { FILLS, FEW, { 0.05, 0.7 }, .sizing = UNIFORM } } },
	{ "warm-up with churn", .roles = { { FILLS, MANY, { 0.1, 0.7 }, { 1, 5 }, ANY, .sizing = UNIFORM } } },
	{ "warm-up of many stacks", .roles = { { FILLS, MANY, { 0.1, 0.7 }, .caller = SPREAD } } },
	{ "cache of random keys", .roles = { { NEARS, MANY, .x = { 0.05, 0.6 } } } },
	{ "quick teeth", .roles = { { SAWTOOTH, { 30, 100 }, .x = { 0.01, 0.05 } } } },
	{ "teeth", .roles = { TEETH(.sizing = UNIFORM) } },
	{ "long teeth", .roles = { { SAWTOOTH, MANY, .x = { 0.25, 0.8 } } } },
	{ "waves", .roles = { { WAVES, SOME, { 0.05, 0.9 }, .order = OLDEST } } },
	{ "burst", .roles = { { BURST, MANY, .x = { 0.05, 0.4 } } } },
	{ "queue", .roles = { { WANDERS, SOME, { 0.01, 0.3 }, { 5, 20 }, OLDEST, .sizing = UNIFORM } } },
	{ "connections", .roles = { { WANDERS, FEW, { 0.02, 0.5 }, .order = ANY } } },
	{ "pool", .roles = { { RECORDS, { 20, 500 }, .x = { 0, 0 } } } },
	{ "lazy tables", .roles = { { STEP, { 1, 50 }, .x = { 0, 1 } }, { STEP, { 1, 50 }, .x = { 0, 1 } },
			   { STEP, { 1, 50 }, .x = { 0, 1 } } } },
	{ "drain", .roles = { { DRAINS, MANY, .order = ANY } } },
	{ "cache with a time to live", .roles = { { FILLS, MANY, { 0.2, 0.7 }, { 1, 3 }, OLDEST } } },
	{ "slow waves", .roles = { { WAVES, MANY, { 0.9, 1.5 }, { 3, 10 }, ANY, .sizing = UNIFORM } } },
	{ "two warm-ups", .roles = { { FILLS, MANY, .x = { 0.1, 0.4 } }, { STEP, SOME, .x = { 0.4, 1 } } } },
	{ "teeth of uneven height", .roles = { { DRAWN, MANY, { 0.05, 0.2 }, .draw = uneven_teeth } } },
	{ "cache of large blocks", .roles = { { FULL, FEW, .turns = { 0.3, 3 }, ANY, .sizing = LARGE } } },

	{ "leak", .roles = { LEAK(.sizing = OWN_SIZE) } },
	{ "leak of skewed sizes", .roles = { { STEADY, MANY, .sizing = SKEWED } } },
	{ "late leak", .roles = { { STEADY, SOME, .x = { 0.1, 0.5 } } } },
	{ "slow leak", .roles = { { STEADY, FEW, .sizing = OWN_SIZE } } },
	{ "rare leak", .roles = { { RANDOM, { 25, 60 }, .sizing = OWN_SIZE } } },
	{ "leak in batches", .roles = { { BATCHES, SOME, .x = { 0.03, 0.22 } } } },
	{ "leak of many stacks", .roles = { { STEADY, MANY, .sizing = UNIFORM, .caller = SPREAD } } },
	{ "leak of many stacks beside a cache", .roles = { LEAK(.caller = SPREAD), CACHE(.order = ANY) } },
	{ "leak across JIT tiers", .roles = { LEAK(.caller = TIERS) } },
	{ "leak beside teeth", .roles = { LEAK(.sizing = SHARED_SIZE), TEETH(.sizing = SHARED_SIZE) } },
	{ "leak beside long teeth", .roles = { LEAK(.sizing = SHARED_SIZE),
				      { SAWTOOTH, MANY, { 0.2, 0.35 }, .sizing = SHARED_SIZE } } },
	{ "part of each batch", .roles = { LEAK(.sizing = SHARED_SIZE),
				  TEETH(.sizing = SHARED_SIZE, .caller = FIRST_SITE) } },
	{ "leak under a burst", .roles = { LEAK(.sizing = SHARED_SIZE),
				  { BURST, MANY, { 0.05, 0.24 }, .sizing = SHARED_SIZE, FIRST_SITE } } },
	{ "leak under a queue", .roles = { LEAK(.sizing = SHARED_SIZE),
				  { WANDERS, SOME, { 0.01, 0.1 }, { 15, 30 }, OLDEST, SHARED_SIZE, FIRST_SITE } } },
	{ "leak after a warm-up", .roles = { LEAK(.sizing = SHARED_SIZE),
				    { FILLS, MANY, { 0.02, 0.3 }, .sizing = SHARED_SIZE, FIRST_SITE } } },
	{ "leak beside a warm-up", .roles = { LEAK(.sizing = OWN_SIZE), { FILLS, MANY, .x = { 0.1, 0.7 } } } },
	{ "leak beside a cache of its size", .roles = { LEAK(.sizing = SHARED_SIZE),
					       CACHE(.order = OLDEST, .sizing = SHARED_SIZE) } },
	{ "leak beside a noisy cache", .roles = { LEAK(.sizing = OWN_SIZE), CACHE(.order = ANY, .sizing = SKEWED) } },
	{ "leak inside a cache", .roles = { LEAK(.sizing = SHARED_SIZE),
				   CACHE(.order = ANY, .sizing = SHARED_SIZE, .caller = FIRST_SITE) } },
	{ "two leaks", .roles = { LEAK(.sizing = OWN_SIZE), { RANDOM, SOME, .sizing = UNIFORM } } },
	{ "backlog", .roles = { { STEADY, SOME, .turns = { 5, 20 }, OLDEST } } },
	{ "container that doubles", .roles = { { DOUBLES, MANY, .sizing = OWN_SIZE } } },
	{ "buffer that is extended", .roles = { { EXTENDS, MANY, .sizing = OWN_SIZE } } },
	{ "table with its entries", .roles = { LEAK(.sizing = UNIFORM), { DOUBLES, FEW, .sizing = SHARED_SIZE } } },
	{ "leak that follows the load", .roles = { { DRAWN_LEAK, SOME, { 0.1, 0.4 }, .draw = under_load } } },
	{ "leak with pauses", .roles = { { DRAWN_LEAK, SOME, { 0.08, 0.25 }, .draw = with_pauses } } },
	{ "leak of large blocks", .roles = { { STEADY, FEW, .sizing = LARGE } } },
	{ "leak beside a drain", .roles = { LEAK(.sizing = LARGE), { DRAINS, MANY, .order = ANY } } },
	{ "leak beside uneven teeth", .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, MANY, { 0.05, 0.2 }, .sizing = SHARED_SIZE, .draw = uneven_teeth } } },
	{ "leak beside a refill", .roles = { LEAK(.sizing = OWN_SIZE),
		{ FULL, MANY, .turns = { 0.1, 1 }, OLDEST, .caller = REFILLS } } },
	{ "leak inside a noisy cache", .may_be_hidden = true, .roles = { LEAK(.sizing = UNIFORM),
		CACHE(.order = ANY, .sizing = SKEWED, .caller = FIRST_SITE) } },
	{ "slow leak under connections", .may_be_hidden = true, .roles = { { STEADY, FEW, .sizing = SHARED_SIZE },
		{ WANDERS, SOME, { 0.02, 0.5 }, .order = ANY, SHARED_SIZE, FIRST_SITE } } },

	{ "server: reloads", .roles = { { DRAWN, SOME, { 0.1, 0.4 }, .order = OLDEST, UNIFORM, .draw = reloads } } },
	{ "server: time buckets", .roles = { { DRAWN, MANY, { 0.1, 0.4 }, .order = OLDEST, .draw = buckets } } },
	{ "server: two generations", .roles = { { SAWTOOTH, MANY, { 0.25, 0.45 }, .sizing = SHARED_SIZE },
		{ SAWTOOTH, SOME, { 0.02, 0.05 }, .sizing = SHARED_SIZE, FIRST_SITE } } },
	{ "server: more traffic", .roles = { { DRAWN, SOME, { 0.01, 0.1 }, { 3, 10 }, ANY, UNIFORM,
		.draw = more_traffic } } },
	{ "server: flushed cache", .roles = { { DRAWN, MANY, { 0.1, 0.4 }, { 0.3, 2 }, ANY, .draw = flushed } } },
	{ "server: stalled consumer", .roles = { { DRAWN, MANY, { 0.3, 0.8 }, .order = OLDEST, .draw = stalled } } },
	{ "server: unfinished job", .roles = { { DRAWN, SOME, { 0.15, 0.45 }, .draw = jobs } } },
	{ "server: start in stages", .roles = { { DRAWN, SOME, { 0.3, 0.7 }, .sizing = UNIFORM, .draw = stages } } },
	{ "server: slow start", .roles = { { DRAWN, MANY, { 0.03, 0.08 }, .draw = s_curve } } },
	{ "server: hot set", .roles = { CACHE(.order = YOUNG, .sizing = UNIFORM) } },
	{ "server: sessions", .roles = { { WANDERS, SOME, { 0.01, 0.1 }, { 5, 20 }, YOUNG, .sizing = SKEWED } } },
	{ "server: migration", .roles = { { DRAWN, { 900, 900 }, { 1.2, 1.2 }, .sizing = SHARED_SIZE, .draw = arrives },
		{ DRAWN, { 900, 900 }, { 1.2, 1.2 }, .order = ANY, SHARED_SIZE, .draw = leaves } } },
	{ "server: compaction", .roles = { { DRAWN, { 900, 900 }, { 1.2, 1.2 }, .sizing = SHARED_SIZE, .draw = arrives },
		{ DRAWN, { 2000, 2400 }, { 1.2, 1.2 }, .order = OLDEST, HALF_SIZE, .draw = leaves } } },
	{ "server: scratch buffer", .roles = { { SCRATCH, MANY, .x = { 0.05, 0.4 } } } },
	{ "server: topped-up pool", .roles = { { DRAWN, SOME, { 0.1, 0.5 }, .order = OLDEST, .draw = topped_up } } },
	{ "server: three refills", .roles = { REFILL(.sizing = SHARED_SIZE), REFILL(.sizing = SHARED_SIZE),
		REFILL(.sizing = UNIFORM) } },
	{ "server: refill beside a warm-up", .roles = { REFILL(.sizing = SHARED_SIZE),
		{ FILLS, MANY, { 0.1, 0.6 }, .sizing = SHARED_SIZE } } },

	{ "server: quickening leak", .roles = { { DRAWN_LEAK, SOME, { 0.2, 0.5 }, .draw = changing_pace } } },
	{ "server: leak in the evening", .roles = { { DRAWN_LEAK, SOME, { -0.25, -0.1 }, .draw = changing_pace } } },
	{ "server: leak in error storms", .roles = { { DRAWN_LEAK, SOME, { 0.002, 0.02 }, .draw = storms } } },
	{ "server: leak at each reload", .is_hard = true, .roles = { { BATCHES, SOME, { 0.08, 0.16 }, .sizing = SHARED_SIZE },
		{ DRAWN, SOME, { 0.08, 0.16 }, .order = OLDEST, SHARED_SIZE, FIRST_SITE, .draw = reloads } } },
	{ "server: leak in time buckets", .is_hard = true, .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, SOME, { 0.1, 0.2 }, .order = OLDEST, SHARED_SIZE, FIRST_SITE, .draw = buckets } } },
	{ "server: leak beside a flush", .is_hard = true, .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, MANY, { 0.1, 0.4 }, .order = ANY, SHARED_SIZE, .draw = flushed } } },
	{ "server: leak after start-up data", .is_hard = true, .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, MANY, { 0.1, 0.45 }, .sizing = SHARED_SIZE, FIRST_SITE, .draw = released } } },
	{ "server: leak beside a release", .is_hard = true, .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, MANY, { 0.3, 0.9 }, .sizing = SHARED_SIZE, .draw = released } } },
	{ "server: leak under a stall", .is_hard = true, .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, MANY, { 0.2, 0.4 }, .order = OLDEST, SHARED_SIZE, FIRST_SITE, .draw = stalled } } },
	{ "server: leak under waves", .roles = { LEAK(.sizing = SHARED_SIZE),
		{ WAVES, SOME, { 0.15, 0.35 }, { 10, 20 }, OLDEST, SHARED_SIZE, FIRST_SITE } } },
	{ "server: leak under a job", .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, MANY, { 0.15, 0.45 }, .sizing = SHARED_SIZE, FIRST_SITE, .draw = jobs } } },
	{ "server: leak with more traffic", .roles = { LEAK(.sizing = SHARED_SIZE),
		{ DRAWN, SOME, { 0.01, 0.1 }, { 10, 20 }, ANY, SHARED_SIZE, FIRST_SITE, .draw = more_traffic } } },
	{ "server: leak beside a hot set", .roles = { LEAK(.sizing = UNIFORM), CACHE(.order = YOUNG) } },
	{ "server: leak beside two refills", .roles = { LEAK(.sizing = LARGE), REFILL(.sizing = OWN_SIZE),
		REFILL(.sizing = UNIFORM) } },
	{ "server: histories that swell", .roles = { { SWELLS, { 20, 200 }, .turns = { 10, 30 }, ANY } } },
	{ "server: leak of rewritten entries", .roles = { { STEADY, SOME, .turns = { 2, 10 }, ANY, .sizing = UNIFORM } } },
	{ "server: leak of few large blocks", .roles = { { RANDOM, { 30, 60 }, .sizing = LARGE },
		{ WANDERS, SOME, { 0.01, 0.1 }, { 5, 20 }, OLDEST, UNIFORM, FIRST_SITE } } },
};
/* clang-format on */

const size_t growth_shape_count = sizeof(growth_shapes) / sizeof(*growth_shapes);
