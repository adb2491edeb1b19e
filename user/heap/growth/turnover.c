#include "heap/growth/turnover.h"

#include <math.h>

#include "heap/growth/readings.h"

/* A factor of two in size. */
#define NEARBY_CLASSES 4
#define CHANCE_DEVIATIONS 3

void turnover_init(struct turnover *turnover, const struct census *census)
{
	*turnover = (struct turnover){ .census = census,
				       .risers = g_array_new(FALSE, FALSE, sizeof(struct riser)) };
}

void turnover_clear(struct turnover *turnover)
{
	for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
		g_free(turnover->classes[class]);
	g_array_unref(turnover->risers);
}

double sum_in_scope(const double *scope, const double *by_class)
{
	double sum = 0;

	for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
		sum += !scope || scope[class] ? by_class[class] : 0;
	return sum;
}

/* Old blocks that went early may have been the work in hand, which sites have taken up since. */
static double old_fall(const struct census *census, const struct curves *old, double swing)
{
	const struct curve *level = &old->of[0];
	const unsigned last = level->length - 1, third = last / 3;

	return MAX((level->bytes[third] - level->bytes[last]) * 1.5,
		   level->bytes[0] - level->bytes[last] - swing) /
	       census_minutes(census);
}

static void draw_classes(struct turnover *turnover)
{
	const struct census *census = turnover->census;
	struct curves unsized = census_empty_curves(census);
	double swinging_blocks = 0;

	for (unsigned class = 0; class < BLOCK_CLASSES; class ++) {
		struct curves curves = census_empty_curves(census);
		const bool has_old = curves_add_series(&curves, census, SERIES_OLD + class);

		swinging_blocks += turnover->swings[class] / block_class_ceiling(class);
		turnover->falls[class] += old_fall(census, &curves, turnover->swings[class]);
		if (curves_add_series(&curves, census, SERIES_NEW + class) || has_old)
			turnover->classes[class] = g_memdup2(&curves, sizeof(curves));
	}
	curves_add_series(&unsized, census, SERIES_UNSIZED);
	turnover->unknown_frees_per_minute = history_misses_old_frees(census->history)
						     ? INFINITY
						     : old_fall(census, &unsized, swinging_blocks);
}

static struct slope judge_by_events(const struct turnover *turnover, const double *scope,
				    double sign)
{
	struct curves sum = census_empty_curves(turnover->census);

	for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
		if (turnover->classes[class] && (!scope || scope[class]))
			curves_add(&sum, turnover->classes[class], sign);
	return curves_judge(&sum);
}

/* What the allocator's reader has counted. NULL if it has not done so often enough. */
static GArray *readings_of_scope(const struct census *census, const double *scope, double sign,
				 bool only_old)
{
	const struct process *process = census->history->process;
	g_autoptr(GArray) readings = g_array_new(FALSE, FALSE, sizeof(struct reading));

	FOR_EACH(const struct class_reading, counted, census->history->class_readings) {
		const double *bytes = only_old ? counted->untraced_bytes : counted->bytes;
		const struct reading reading = { counted->time_ns,
						 sign * sum_in_scope(scope, bytes) };

		if (counted->time_ns <= census->until_ns || census->until_ns == process->end_ns)
			g_array_append_val(readings, reading);
	}
	return readings_cover(readings, census->until_ns - process->start_ns)
		       ? g_steal_pointer(&readings)
		       : NULL;
}

/* Old blocks have none of the new ones' swings. False if too few readings tell how fast they go. */
static bool measure_unseen_fall(const struct turnover *turnover, const double *scope,
				struct fall *out)
{
	g_autoptr(GArray) readings = readings_of_scope(turnover->census, scope, 1, true);

	if (!readings || readings->len < MIN_READINGS_FOR_FALL)
		return false;
	*out = readings_fall(readings, sum_in_scope(scope, turnover->swings));
	return true;
}

/* False if the allocator's reader has not counted the heap often enough. */
static bool judge_by_reader(const struct turnover *turnover, const double *scope, double sign,
			    struct slope *out)
{
	const struct census *census = turnover->census;
	g_autoptr(GArray) readings = readings_of_scope(census, scope, sign, false);

	if (!readings)
		return false;
	*out = readings_judge(readings);
	if (readings->len >= MIN_READINGS_FOR_SHAPE)
		return true;

	/* So few readings do not show their noise, which is taken from what the sites did. */
	const double rises = sum_in_scope(scope, turnover->rises);
	const double noise = RATE_TOLERANCE * rises +
			     sum_in_scope(scope, turnover->swings) / census_minutes(census);

	/* Nor do they show when the gain came, so it may be all a warm-up's. */
	out->margin = noise + sum_in_scope(scope, turnover->settled) / census_minutes(census);
	out->is_clear = out->is_thin = out->rate > out->margin;
	out->trend = out->is_clear	     ? TREND_GROWING
		     : out->rate > noise / 5 ? TREND_UNKNOWN
					     : TREND_LEVEL;
	return true;
}

static bool judge_scope(const struct turnover *turnover, const double *scope, double sign,
			struct slope *out)
{
	if (turnover->unknown_frees_per_minute)
		return judge_by_reader(turnover, scope, sign, out);
	*out = judge_by_events(turnover, scope, sign);
	return true;
}

bool turnover_judge_heap(const struct turnover *turnover, struct slope *out)
{
	return judge_scope(turnover, NULL, 1, out);
}

static double chance_in(const struct census *census, const double *rates)
{
	const double minutes = census_minutes(census);
	double variance = 0;

	for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
		variance += 2 * rates[class] * minutes * block_class_ceiling(class);
	return CHANCE_DEVIATIONS * sqrt(variance) / minutes;
}

double turnover_chance(const struct turnover *turnover, const double *scope)
{
	double rates[BLOCK_CLASSES] = { 0 };

	for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
		if (!scope || scope[class])
			rates[class] = fdim(turnover->rises[class], turnover->growth[class]);
	return chance_in(turnover->census, rates);
}

/* Of a scope's net growth, the rate that is surely this riser's, while others rise there too. */
static double claim(const struct turnover *turnover, const struct riser *riser, const double *scope,
		    double net)
{
	double small = 0, rivals = 0;
	unsigned matches = 0;

	FOR_EACH(const struct riser, other, turnover->risers) {
		const double rate = sum_in_scope(scope, other->by_class);

		if (other->trend != TREND_UNKNOWN)
			continue;
		rivals += other == riser ? 0 : rate;
		/* A riser with most of its blocks elsewhere is judged there. */
		if (rate < other->rate / 2)
			continue;
		small += rate < net || is_about(rate, net) ? rate : 0;
		matches += is_about(rate, net);
	}
	if (riser->rate < net || is_about(riser->rate, net))
		return is_about(small, net) || (matches == 1 && is_about(riser->rate, net))
			       ? MIN(riser->rate, net)
			       : 0;
	/* Most of the riser is turnover, and its new entries may be larger by chance. */
	if (riser->class_count > 1 && net < turnover_chance(turnover, scope))
		return 0;
	return rivals < RATE_TOLERANCE * net ? net : 0;
}

/* The classes in which the allocator's reader may find a riser's blocks. */
static void scope_for_reader(const struct turnover *turnover, const struct riser *riser,
			     double *scope)
{
	const enum allocator allocator = turnover->census->history->process->allocator;
	const bool has_our_classes =
		allocator == ALLOCATOR_GLIBC || allocator == ALLOCATOR_JEMALLOC;

	/* A single block grows by moving up through the classes. */
	const bool moves = riser->blocks_per_minute * census_minutes(turnover->census) < 2;
	const int below = moves ? 4 * NEARBY_CLASSES : 0, above = !has_our_classes;

	for (int class = 0; class < BLOCK_CLASSES; class ++)
		for (int i = MAX(class - below, 0); i <= class + above && i < BLOCK_CLASSES; i++)
			scope[i] += riser->by_class[class];
}

/* A few new entries of mixed sizes may all be larger than the old ones that went for them. */
static bool may_be_chance(const struct turnover *turnover, const struct riser *riser)
{
	const struct census *census = turnover->census;
	const double old_frees = census->history->old_blocks * census->old_weight;
	const double blocks = riser->blocks_per_minute * census_minutes(census);

	return riser->class_count > 1 && old_frees > blocks / 2 && old_frees < 2 * blocks &&
	       riser->rate < chance_in(census, riser->by_class);
}

void turnover_weigh(struct turnover *turnover, struct riser *riser)
{
	const bool needs_reader =
		turnover->unknown_frees_per_minute > RATE_TOLERANCE * riser->blocks_per_minute;
	const double *scope = riser->by_class;
	double wider_scope[BLOCK_CLASSES] = { 0 };
	struct slope all;

	if (needs_reader) {
		scope_for_reader(turnover, riser, wider_scope);
		scope = wider_scope;
		if (!judge_by_reader(turnover, scope, 1, &all))
			return;
	} else {
		all = judge_by_events(turnover, scope, 1);
	}

	const double rises = MAX(sum_in_scope(scope, turnover->rises), riser->rate);
	const double seen_fall = sum_in_scope(scope, turnover->falls);
	struct fall fall = { 0 };

	if (!needs_reader || measure_unseen_fall(turnover, scope, &fall))
		fall.rate += seen_fall;
	else if (all.is_thin && seen_fall > RATE_TOLERANCE * riser->rate)
		return; /* a few readings may only show how the falling site was loaded */
	else
		fall.rate = fdim(rises, all.rate - (all.trend == TREND_GROWING ? 0 : all.margin));

	const double net = all.rate - sum_in_scope(scope, turnover->growth);
	/* The moments of the readings may beat against a sawtooth, and so make a slow rise. */
	const double beat = needs_reader ? sum_in_scope(scope, turnover->swings) /
						   census_minutes(turnover->census) / 2
					 : 0;
	const double noise = MAX(MAX(all.margin, beat), RATE_TOLERANCE * all.rate / 2);
	const bool remains = all.trend == TREND_GROWING && net > noise;

	if (fall.rate + fall.margin <= RATE_TOLERANCE * riser->rate) {
		if (may_be_chance(turnover, riser))
			return;
		riser->trend =
			riser->slope.is_thin && !remains ? TREND_UNKNOWN : riser->slope.trend;
		riser->own_share = riser->trend == TREND_GROWING ? 1 - fall.rate / rises : 0;
	} else if (remains && riser->slope.trend == TREND_GROWING) {
		riser->own_share = claim(turnover, riser, scope, net) / riser->rate;
		riser->trend = riser->own_share ? TREND_GROWING : TREND_UNKNOWN;
	} else if (!remains && (all.trend == TREND_LEVEL || net < MIN(noise, riser->rate / 20)) &&
		   fabs(net) + all.margin < riser->rate / 2) {
		riser->trend = TREND_TURNOVER;
		turnover->margin = MAX(turnover->margin, fdim(net, 0) + all.margin);
		/* Chance may also work against a leak. */
		if (riser->class_count > 1)
			turnover->margin = MAX(turnover->margin,
					       2 * chance_in(turnover->census, riser->by_class));
	}
}

/* The rate at which the classes fall in which nothing grows. */
static double fall_elsewhere(const struct turnover *turnover)
{
	double others[BLOCK_CLASSES], nearby[BLOCK_CLASSES] = { 0 }, fall = 0;

	for (int class = 0; class < BLOCK_CLASSES; class ++) {
		others[class] = !turnover->growth[class];
		for (int i = MAX(class - NEARBY_CLASSES, 0);
		     i <= class + NEARBY_CLASSES && i < BLOCK_CLASSES; i++)
			nearby[class] += others[class] * turnover->growth[i];
	}
	for (unsigned i = 0; i < 2; i++) {
		struct slope falling;

		if (judge_scope(turnover, i ? nearby : others, -1, &falling) && falling.is_clear &&
		    falling.trend != TREND_LEVEL)
			fall = MAX(fall, falling.rate);
	}
	/* A block that realloc enlarges leaves its class, though no site falls. */
	return turnover->unknown_frees_per_minute
		       ? fall
		       : MIN(fall, sum_in_scope(others, turnover->falls));
}

/* New entries may have other sizes than those that they replace. */
static void take_off_other_classes(struct turnover *turnover)
{
	const double fall = fall_elsewhere(turnover);
	double falling_blocks = 0, matching = 0;

	for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
		if (!turnover->growth[class])
			falling_blocks += turnover->falls[class] / block_class_ceiling(class);
	/* Risers that go one for one with the falling blocks take the whole fall. */
	FOR_EACH(const struct riser, riser, turnover->risers)
		if (is_about(riser->blocks_per_minute, falling_blocks))
			matching += riser->own_share * riser->rate;

	const double growth = matching ?: sum_in_scope(NULL, turnover->growth);

	if (fall <= RATE_TOLERANCE * growth)
		return;
	FOR_EACH(struct riser, riser, turnover->risers) {
		if (!riser->own_share ||
		    (matching && !is_about(riser->blocks_per_minute, falling_blocks)))
			continue;

		const double left = fall < (1 - RATE_TOLERANCE) * growth ? 1 - fall / growth : 0;

		for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
			turnover->growth[class] -=
				(1 - left) * riser->own_share * riser->by_class[class];
		riser->own_share *= left;
		riser->trend = left ? TREND_GROWING : TREND_UNKNOWN;
	}
}

/* The fewer its classes, the less noise a riser is judged against, so those go first. */
static int narrowest_first(const void *a, const void *b)
{
	const struct riser *left = a, *right = b;

	return figure_compare(left->class_count, right->class_count)
		       ?: (left->rate > right->rate) - (left->rate < right->rate);
}

void turnover_weigh_all(struct turnover *turnover)
{
	draw_classes(turnover);
	g_array_sort(turnover->risers, narrowest_first);
	/* A second round sees what is left of each class after the first. */
	for (unsigned round = 0; round < 2; round++) {
		FOR_EACH(struct riser, riser, turnover->risers) {
			if (riser->trend != TREND_UNKNOWN)
				continue;
			turnover_weigh(turnover, riser);
			for (unsigned class = 0; class < BLOCK_CLASSES; class ++)
				turnover->growth[class] +=
					riser->own_share * riser->by_class[class];
		}
	}
	take_off_other_classes(turnover);
}
