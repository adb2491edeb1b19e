#include "heap/growth/site_verdicts.h"

#include <math.h>

#include "heap/growth/turnover.h"

/* A site, and how much of its level it gained for good after the start-up. */
struct member {
	uint64_t group_key;
	uint32_t site;
	double gain;
	double kept_bytes; /* all through the last quarter */
	bool has_few_blocks;
	bool has_stopped; /* it is level by its own evidence */
	bool was_warm_up; /* and so is in no group */
};

struct judge {
	const struct census *census;
	GArray *sites;
	GArray *members; /* of the risers */
	struct turnover turnover;
	double margin; /* a leak this fast may have been lost in the noise of a level site */
};

static struct site *site_at(const struct judge *judge, uint32_t index)
{
	return &g_array_index(judge->sites, struct site, index);
}

static void spread(const struct judge *judge, uint32_t site, double amount, double *classes)
{
	if (amount > 0)
		census_spread(judge->census, site, &site_at(judge, site)->sizes, amount, classes);
}

static struct riser make_riser(const struct judge *judge, const struct member *members, guint count,
			       const struct curves *curves, struct slope slope)
{
	struct riser riser = { .member_count = count, .slope = slope };
	double gain = 0;

	riser.slope.is_thin &= curves->live_samples < FEW_SAMPLES;
	for (guint i = 0; i < count; i++)
		gain += members[i].gain;
	for (guint i = 0; i < count && gain; i++)
		spread(judge, members[i].site, slope.rate * members[i].gain / gain, riser.by_class);
	for (unsigned class = 0; class < BLOCK_CLASSES; class ++) {
		riser.rate += riser.by_class[class];
		riser.class_count += riser.by_class[class] > 0;
	}
	riser.blocks_per_minute = slope.rate * curves->live_blocks / MAX(curves->live_bytes, 1);
	return riser;
}

static bool add_riser(struct judge *judge, const struct member *members, guint count,
		      const struct curves *curves, struct slope slope)
{
	struct riser riser = make_riser(judge, members, count, curves, slope);

	if (riser.rate <= 0)
		return false;
	riser.first_member = judge->members->len;
	g_array_append_vals(judge->members, members, count);
	g_array_append_val(judge->turnover.risers, riser);
	return true;
}

/* The bytes a window by which a site has fallen since it was loaded, which may be late. */
static double lasting_fall(const struct curve *level)
{
	const unsigned last = level->length - 1, eighth = level->length / 8;
	const double highest = curve_highest(level, eighth, last - 3 * eighth);
	unsigned from = eighth;

	while (level->bytes[eighth] < highest / 2 && level->bytes[from] < highest)
		from++;
	/* Noise and sawteeth come back up. */
	if (curve_lowest(level, from, from + 2 * eighth) <=
	    curve_highest(level, last - eighth, last))
		return 0;
	return (level->bytes[from] - level->bytes[last]) / (last - from);
}

/* Notes what the site takes from its classes and gives to them. */
static void account_for(struct judge *judge, uint32_t site, const struct curve *level,
			struct slope slope)
{
	const unsigned last = level->length - 1;
	const double rate = slope.trend == TREND_LEVEL ? 0 : MAX(slope.rate, 0);

	spread(judge, site, rate, judge->turnover.rises);
	spread(judge, site, lasting_fall(level) / judge->census->window_minutes,
	       judge->turnover.falls);
	spread(judge, site,
	       curve_highest(level, 0, last) - curve_lowest(level, last / 2, last) -
		       rate * census_minutes(judge->census) / 2,
	       judge->turnover.swings);
}

/* Returns the sites that do not grow by themselves, but have held something. */
static GArray *judge_each(struct judge *judge, bool was_freed_at_exit)
{
	const struct census *census = judge->census;
	GArray *others = g_array_new(FALSE, FALSE, sizeof(struct member));

	for (uint32_t i = 0; i < judge->sites->len; i++) {
		struct site *site = site_at(judge, i);
		struct curves curves = census_empty_curves(census);
		const struct curve *level = &curves.of[0];
		const unsigned last = level->length - 1;

		site->trend = TREND_LEVEL;
		if (!curves_add_series(&curves, census, SERIES_SITE + i))
			continue;

		struct slope slope = curves_judge(&curves);
		struct member member = { .site = i,
					 .gain = 1,
					 .kept_bytes = curve_lowest(level, last - last / 4, last),
					 .has_few_blocks = curves.live_samples < FEW_SAMPLES };

		/* The site has just let go of what it had gained. */
		if (!was_freed_at_exit &&
		    curves.live_bytes < slope.rate * census_minutes(judge->census) / 4)
			slope.trend = curves.live_bytes ? TREND_UNKNOWN : TREND_LEVEL;
		account_for(judge, i, level, slope);
		site->trend = slope.trend;
		if (slope.trend == TREND_LEVEL)
			judge->margin = MAX(judge->margin, fdim(slope.rate, 0) + slope.margin);
		/* Blocks that are all younger than the last window have kept no level yet. */
		if (slope.trend == TREND_LEVEL && level->bytes[last] > 0)
			site->level_since_ns =
				figure_of(census->history->process->start_ns +
					  curve_level_since(level) * census->history->window_ns);
		if (slope.is_spread && slope.trend != TREND_LEVEL)
			site->rise_bytes_per_minute = llround(MAX(slope.rate, 0));
		if (slope.trend == TREND_GROWING && add_riser(judge, &member, 1, &curves, slope))
			continue;
		member.has_stopped = slope.trend == TREND_LEVEL && !member.has_few_blocks;
		member.gain = fdim(MIN(curve_lowest(level, last - 1, last),
				       was_freed_at_exit ? INFINITY : curves.live_bytes),
				   curve_highest(level, 0, last / 4) + 0.5);
		g_array_append_val(others, member);
	}
	return others;
}

DEFINE_SMALLEST_FIRST(by_group, struct member, group_key)

static uint64_t innermost_frames(const struct stack_table *stacks, stack_id stack, unsigned depth)
{
	uint64_t key = stack != NO_STACK;

	for (; depth-- && stack != NO_STACK; stack = stack_table_node(stacks, stack).caller)
		key = flat_hash(key + stack_table_node(stacks, stack).location);
	return key;
}

/* What a site with few blocks does says less than what its group does. */
static void share_verdict(struct judge *judge, const struct member *members, guint count,
			  struct slope group)
{
	for (const struct member *member = members; member < members + count; member++) {
		struct site *site = site_at(judge, member->site);

		if (group.is_clear && group.trend != TREND_LEVEL && member->gain) {
			site->trend = TREND_UNKNOWN;
		} else if (group.trend == TREND_LEVEL && site->trend == TREND_UNKNOWN &&
			   member->has_few_blocks) {
			site->trend = TREND_LEVEL;
			judge->margin = MAX(judge->margin, group.margin);
			judge->margin =
				MAX(judge->margin, member->gain / census_minutes(judge->census));
		}
	}
}

/* Whether the group rose much faster while this site of it was still rising. */
static bool adds_to_pace(const struct curve *own, const struct curves *group, double rate)
{
	const unsigned to = curve_level_since(own);
	unsigned from = to;

	while (from && own->bytes[from] > own->bytes[to] / 20)
		from--;
	return group->of[0].bytes[to] - group->of[0].bytes[from] >
	       1.5 * rate * (to - from) * group->window_minutes;
}

/*
 * A site that has stopped is part of a growing group only if others took over its pace. Otherwise
 * it was a warm-up beside the leak, and is taken out of the curves.
 */
static void leave_out_warm_ups(const struct judge *judge, struct member *members, guint count,
			       struct curves *group, double rate)
{
	const struct curves with_all = *group;

	*group = census_empty_curves(judge->census);
	for (struct member *member = members; member < members + count; member++) {
		struct curves own = census_empty_curves(judge->census);

		curves_add_series(&own, judge->census, SERIES_SITE + member->site);
		member->was_warm_up |= member->has_stopped && member->gain &&
				       adds_to_pace(&own.of[0], &with_all, rate);
		if (member->was_warm_up)
			member->gain = 0;
		else
			curves_add(group, &own, 1);
	}
}

static struct slope judge_group(const struct judge *judge, struct member *members, guint count,
				struct curves *curves)
{
	for (guint i = 0; i < count; i++)
		if (!members[i].was_warm_up)
			curves_add_series(curves, judge->census, SERIES_SITE + members[i].site);

	const struct slope slope = curves_judge(curves);

	if (slope.trend != TREND_GROWING)
		return slope;
	leave_out_warm_ups(judge, members, count, curves, slope.rate);
	return curves_judge(curves);
}

/*
 * A leak may be spread over thousands of stacks, or move from one to the next as a JIT compiles its
 * callers. Takes the groups that grow out of `others`.
 */
static void judge_groups(struct judge *judge, GArray *others, const struct stack_table *stacks,
			 unsigned depth)
{
	struct member *all = (void *)others->data;
	guint kept = 0;

	FOR_EACH(struct member, member, others)
		member->group_key =
			innermost_frames(stacks, site_at(judge, member->site)->stack, depth);
	g_array_sort(others, by_group);
	for (guint first = 0, end; first < others->len; first = end) {
		struct curves curves = census_empty_curves(judge->census);
		struct slope slope = { .trend = TREND_UNKNOWN };

		for (end = first; end < others->len && all[end].group_key == all[first].group_key;)
			end++;
		if (end - first > 1)
			slope = judge_group(judge, &all[first], end - first, &curves);
		/* A few steps by sites that have nothing in common are separate events. */
		if (!depth && (slope.is_thin || slope.doubles) && slope.trend == TREND_GROWING)
			slope.trend = TREND_UNKNOWN;
		if (slope.trend == TREND_GROWING &&
		    add_riser(judge, &all[first], end - first, &curves, slope))
			continue;
		if (end - first > 1)
			share_verdict(judge, &all[first], end - first, slope);
		memmove(&all[kept], &all[first], (end - first) * sizeof(*all));
		kept += end - first;
	}
	g_array_set_size(others, kept);
}

/* Returns the riser's growth at requested sizes. */
static double mark_members(const struct judge *judge, const struct riser *riser)
{
	const struct member *members =
		&g_array_index(judge->members, struct member, riser->first_member);
	const double rate = riser->slope.rate * riser->own_share;
	double gain = 0;

	for (guint i = 0; i < riser->member_count; i++)
		gain += members[i].gain;
	for (guint i = 0; i < riser->member_count; i++) {
		struct site *site = site_at(judge, members[i].site);

		if (!members[i].gain)
			continue;
		site->level_since_ns = NOT_MEASURED;
		/* Blocks that lost their stacks may be any site's. */
		site->trend = site->stack == NO_STACK && rate ? TREND_UNKNOWN : riser->trend;
		if (site->trend == TREND_GROWING)
			site->growth_bytes_per_minute = llround(rate * members[i].gain / gain) ?: 1;
	}
	return rate;
}

/* A site that rises too unevenly to grow may still be shown to replace other blocks. */
static void weigh_suspect(struct judge *judge, uint32_t site)
{
	struct curves curves = census_empty_curves(judge->census);

	curves_add_series(&curves, judge->census, SERIES_SITE + site);

	struct riser riser = make_riser(judge, &(struct member){ .site = site, .gain = 1 }, 1,
					&curves, curves_judge(&curves));

	riser.slope.trend = TREND_UNKNOWN;
	if (riser.rate > 0)
		turnover_weigh(&judge->turnover, &riser);
	site_at(judge, site)->trend = riser.trend;
	site_at(judge, site)->level_since_ns = NOT_MEASURED;
}

/* What the heap gains beyond all that can be put down to a site, at requested sizes. */
static double rate_without_site(const struct judge *judge, struct slope whole)
{
	const struct census *census = judge->census;
	const double rest = whole.rate - sum_in_scope(NULL, judge->turnover.growth);
	const double rounded = sum_in_scope(NULL, census->rounded_bytes);

	if (whole.trend != TREND_GROWING || whole.doubles || whole.is_thin ||
	    rest <= MAX(RATE_TOLERANCE * whole.rate, turnover_chance(&judge->turnover, NULL)))
		return 0;
	return rest * (rounded ? sum_in_scope(NULL, census->requested_bytes) / rounded : 1);
}

struct heap_verdict judge_sites(const struct census *census, GArray *sites,
				const struct stack_table *stacks)
{
	g_autoptr(GArray) members = g_array_new(FALSE, FALSE, sizeof(struct member));
	struct judge judge = { .census = census, .sites = sites, .members = members };
	struct heap_verdict verdict = { .rate = 0 };

	turnover_init(&judge.turnover, census);

	g_autoptr(GArray) others =
		judge_each(&judge, census->until_ns < census->history->process->end_ns);

	for (unsigned depth = 8; depth; depth /= 2)
		judge_groups(&judge, others, stacks, depth);
	judge_groups(&judge, others, stacks, 0);

	FOR_EACH(const struct member, member, others)
		if (site_at(&judge, member->site)->trend == TREND_LEVEL)
			spread(&judge, member->site, member->kept_bytes, judge.turnover.settled);
	turnover_weigh_all(&judge.turnover);

	FOR_EACH(const struct riser, riser, judge.turnover.risers)
		verdict.rate += mark_members(&judge, riser);
	FOR_EACH(const struct member, member, others)
		if (site_at(&judge, member->site)->trend == TREND_UNKNOWN)
			weigh_suspect(&judge, member->site);
	FOR_EACH(const struct site, site, sites)
		verdict.has_suspects |= site->trend == TREND_UNKNOWN;
	verdict.has_whole = turnover_judge_heap(&judge.turnover, &verdict.whole);
	/* Old blocks can only go, so with no site rising they hide nothing. */
	verdict.needs_no_whole = !verdict.has_whole && !verdict.has_suspects;
	verdict.rate += rate_without_site(&judge, verdict.whole);
	verdict.smallest_leak = MAX(judge.margin, judge.turnover.margin);
	turnover_clear(&judge.turnover);
	return verdict;
}
