#include "heap/growth/turnover.h"

#include <math.h>

#include "heap/growth/trend.h"

/* A factor of two. */
#define NEARBY_BINS 8
/* Allocators split and join larger blocks, so that their addresses tell nothing. */
#define MAX_SLAB_BLOCK_BYTES (8 * KIB)
#define CHANCE_DEVIATIONS 4
/* The longest vacancies have not ended yet, so those that have understate them. */
#define VACANCY_MARGIN 4

/* The old frees that no site has claimed yet. */
struct pools {
	double counts[SIZE_CLASSES];
	double vacancies[SIZE_BINS]; /* how many of a class await reuse, at the mean moment */
	double forgotten;
	bool knows_small_blocks; /* had the unknown ones been like new small ones, we would know */
};

/* One site's live blocks by class, and how well the old frees account for them. */
struct claim {
	uint32_t site;
	struct histogram classes; /* borrowed from the holdings */
	double fit;
	double covered;
	bool took_unknown;
	bool matches_by_count_alone;
};

/* The part of a site's live blocks that stands against old frees. */
struct share {
	double covered;
	bool is_guess; /* it rests on frees that may as well be of other blocks */
	bool is_rest_doubtful;
};

static double take(double *pool, double wanted)
{
	const double taken = MIN(*pool, wanted);

	*pool -= taken;
	return taken;
}

static void take_unknown(struct claim *claim, struct pools *pools, double wanted)
{
	const double taken = take(&pools->counts[UNKNOWN_CLASS], wanted);

	claim->covered += taken;
	claim->took_unknown |= taken > wanted / 2 && taken > claim->covered / 2;
}

static bool may_be_unknown(const struct pools *pools, uint32_t class)
{
	return !pools->knows_small_blocks || class_ceiling(class) > MAX_SLAB_BLOCK_BYTES;
}

/* Such a block may have been rounded up to whole pages, and so into the next class. */
static bool may_be_mapped(uint32_t class)
{
	return class_ceiling(class) >= GLIBC_MIN_MMAP_BYTES;
}

static void cover_by_class(struct claim *claim, struct pools *pools)
{
	for (uint32_t i = 0; i < claim->classes.length; i++) {
		const uint32_t bin = claim->classes.bins[i].bin;
		const double count = claim->classes.bins[i].count;
		double taken = take(&pools->counts[bin], count);

		if (may_be_mapped(bin))
			taken += take(&pools->counts[bin + 1], count - taken);
		claim->covered += taken;
		if (may_be_unknown(pools, bin))
			take_unknown(claim, pools, count - taken);
	}
}

/* About how many more of its blocks cover_by_class() would cover than leave. */
static double fit_of(const struct claim *claim, const struct pools *pools)
{
	double known = 0, unknown = 0;

	for (uint32_t i = 0; i < claim->classes.length; i++) {
		const uint32_t bin = claim->classes.bins[i].bin;
		const double count = claim->classes.bins[i].count;
		const double taken =
			MIN(count,
			    pools->counts[bin] + (may_be_mapped(bin) ? pools->counts[bin + 1] : 0));

		known += taken;
		unknown += may_be_unknown(pools, bin) ? count - taken : 0;
	}
	return 2 * (known + MIN(unknown, pools->counts[UNKNOWN_CLASS])) -
	       histogram_sum(&claim->classes);
}

static double count_between(const struct pools *pools, uint32_t first, uint32_t end)
{
	double count = 0;

	for (uint32_t bin = first; bin < end; bin++)
		count += pools->counts[bin];
	return count;
}

static bool is_one_for_one(double old_blocks, double new_blocks)
{
	return fabs(old_blocks - new_blocks) <= new_blocks / 5;
}

/*
 * A cache's entries vary in size. They show by matching in part, or by going one for one. Old ones
 * of any larger size will do for that, since the site then holds less than it did.
 */
static void cover_by_other_classes(struct claim *claim, struct pools *pools)
{
	const struct histogram *classes = &claim->classes;
	const uint32_t first = MAX(classes->bins[0].bin, NEARBY_BINS) - NEARBY_BINS;
	uint32_t end = MIN(classes->bins[classes->length - 1].bin + NEARBY_BINS + 1, SIZE_BINS);
	const double count = histogram_sum(classes), rest = count - claim->covered;
	const double nearby = count_between(pools, first, end);
	const bool matches_in_part = claim->covered >= count / 4;

	if (!matches_in_part && !is_one_for_one(nearby, rest) &&
	    !is_one_for_one(nearby + pools->counts[UNKNOWN_CLASS], rest)) {
		end = SIZE_BINS;
		if (!is_one_for_one(count_between(pools, first, end), rest))
			return;
	}
	claim->matches_by_count_alone = !matches_in_part;
	for (uint32_t bin = first; bin < end; bin++)
		claim->covered += take(&pools->counts[bin], count - claim->covered);
	take_unknown(claim, pools, count - claim->covered);
}

static int best_fit_first(gconstpointer left, gconstpointer right)
{
	const struct claim *a = left;
	const struct claim *b = right;

	return (a->fit < b->fit) - (a->fit > b->fit);
}

/* Of the sites that hold blocks, or recent ones. */
static GArray *rank_claims(const struct holdings *holdings, bool is_recent,
			   const struct pools *pools, const struct process *process)
{
	GArray *claims = g_array_new(FALSE, FALSE, sizeof(struct claim));

	for (uint32_t i = 0; i < holdings->site_count; i++) {
		const struct site_holdings *held = &holdings->sites[i];
		struct claim claim = { .site = i, .classes = is_recent ? held->recent : held->all };

		if (!claim.classes.length)
			continue;
		claim.fit = fit_of(&claim, pools);
		/* It may be a cache that has finished turning over since then. */
		if (is_recent &&
		    g_array_index(process->sites, struct site, i).trend != TREND_GROWING)
			claim.fit = INFINITY;
		g_array_append_val(claims, claim);
	}
	g_array_sort(claims, best_fit_first);
	return claims;
}

static double count_since(const struct old_frees *frees, const struct checkpoint *since,
			  uint32_t class)
{
	return fdim(frees->counts[class], since ? since->counts[class] : 0);
}

static struct pools fill_pools(const struct old_frees *frees, const struct checkpoint *since,
			       const struct process *process)
{
	struct pools pools = { .counts[UNKNOWN_CLASS] =
				       figure_or_zero(process->totals.unmatched_frees) };

	if (!frees)
		return pools;

	/* The frees that we were told of stand for those that were lost or not sampled. */
	const double weight =
		(double)figure_or_zero(process->totals.unmatched_frees) / frees->total;
	const double duration_ns = MAX((double)process->end_ns - frees->start_ns, 1);

	pools.counts[UNKNOWN_CLASS] = weight * count_since(frees, since, UNKNOWN_CLASS);
	for (uint32_t i = 0; i < SIZE_BINS; i++) {
		const uint32_t class = process->allocator == ALLOCATOR_GLIBC ? i : slab_class(i);

		pools.counts[class] += weight * count_since(frees, since, i);
		pools.vacancies[class] += frees->vacant_ns[i] / duration_ns;
	}
	pools.forgotten = frees->forgotten;
	pools.knows_small_blocks = frees->reused > 2 * frees->counts[UNKNOWN_CLASS];
	return pools;
}

/* What is left in the classes that turn over, as opposed to those that only drain. */
static double bytes_lost_by_chance(const struct pools *all, const struct pools *left)
{
	double bytes = 0;

	for (uint32_t bin = 0; bin < SIZE_BINS; bin++)
		if (left->counts[bin] <= all->counts[bin] / 2)
			bytes += left->counts[bin] * class_ceiling(bin);
	return bytes;
}

/*
 * Whether the blocks that are not covered may be no growth at all. Where entries have random sizes,
 * some classes gain by chance what others lose. And some frees of unknown class await their reuse.
 */
static bool is_rest_doubtful(const struct claim *claim, const struct pools *all, double lost_bytes,
			     const struct site *site)
{
	const double count = histogram_sum(&claim->classes), rest = count - claim->covered;
	double turnover = 0, vacancies = 0;

	for (uint32_t i = 0; i < claim->classes.length; i++) {
		turnover += all->counts[claim->classes.bins[i].bin];
		vacancies += all->vacancies[claim->classes.bins[i].bin];
	}

	const double mean_size = (double)site->live_bytes / site->live_blocks;
	const bool others_lost = all->counts[UNKNOWN_CLASS] + lost_bytes / mean_size >= rest / 2;
	const double by_chance = others_lost ? CHANCE_DEVIATIONS * sqrt(2 * turnover) : 0;
	const double unknown = VACANCY_MARGIN * vacancies + (turnover ? all->forgotten : 0);

	return rest <= by_chance + MIN(unknown, all->counts[UNKNOWN_CLASS]);
}

static bool is_guess(const struct claim *claim, const struct pools *left, uint64_t sample_bytes)
{
	const struct histogram *classes = &claim->classes;
	const uint64_t largest = class_ceiling(classes->bins[classes->length - 1].bin);
	/* Old blocks as small as these would have been handed out again, and so become known. */
	const bool took_others = !sample_bytes && largest <= MAX_SLAB_BLOCK_BYTES;
	const bool had_plenty = left->counts[UNKNOWN_CLASS] > histogram_sum(classes);

	return claim->matches_by_count_alone ||
	       (claim->took_unknown && (took_others || had_plenty));
}

/* Raises each site's share to what the pools cover of its blocks, or of its recent ones. */
static void share_out(const struct pools all, const struct holdings *holdings, bool is_recent,
		      uint64_t sample_bytes, const struct process *process, struct share *shares)
{
	g_autoptr(GArray) claims = rank_claims(holdings, is_recent, &all, process);
	struct pools left = all;

	/* A site that will mostly stay uncovered must not take what would explain another. */
	FOR_EACH(struct claim, claim, claims)
		if (claim->fit == INFINITY || fit_of(claim, &left) >= 0)
			cover_by_class(claim, &left);
	FOR_EACH(struct claim, claim, claims)
		if (!claim->covered)
			cover_by_class(claim, &left);

	const double lost_bytes = bytes_lost_by_chance(&all, &left);

	FOR_EACH(struct claim, claim, claims)
		cover_by_other_classes(claim, &left);
	FOR_EACH(const struct claim, claim, claims) {
		const struct site *site = &g_array_index(process->sites, struct site, claim->site);
		const double covered = claim->covered / histogram_sum(&claim->classes);
		struct share *share = &shares[claim->site];

		if (!is_recent)
			share->is_rest_doubtful = is_rest_doubtful(claim, &all, lost_bytes, site);
		if (covered > share->covered) {
			share->covered = covered;
			share->is_guess = is_guess(claim, &left, sample_bytes);
		}
	}
}

static enum trend weighed_trend(const struct site *site, struct share share, uint64_t sample_bytes,
				struct signed_figure net_bytes)
{
	const double own_bytes = (1 - share.covered) * site->live_bytes;
	const double sampling_error = sqrt((double)site->live_bytes * sample_bytes);

	/* Old entries of quite other sizes cover nothing, but show in a heap that has not grown. */
	if (is_measured(net_bytes) && llabs(signed_figure_or(net_bytes, 0)) < own_bytes / 8)
		return TREND_TURNOVER;
	if (share.covered > 0.9 || (share.covered > 0 && own_bytes < 3 * sampling_error))
		return share.is_guess ? TREND_UNKNOWN : TREND_TURNOVER;
	/* It may leak a few of its entries, or be about to evict a batch. */
	return share.covered > 0.75 || share.is_rest_doubtful ? TREND_UNKNOWN : TREND_GROWING;
}

void turnover_weigh(const struct old_frees *frees, const struct holdings *holdings,
		    uint64_t sample_bytes, struct process *process)
{
	g_autofree struct share *shares = g_new0(struct share, process->sites->len);

	share_out(fill_pools(frees, NULL, process), holdings, false, sample_bytes, process, shares);
	if (holdings->recent_ns != UINT64_MAX)
		share_out(fill_pools(frees, &frees->older, process), holdings, true, sample_bytes,
			  process, shares);
	for (guint i = 0; i < process->sites->len; i++) {
		struct site *site = &g_array_index(process->sites, struct site, i);

		/* With fewer blocks than rises, it is the blocks themselves that have grown. */
		if (site->trend != TREND_GROWING || site->live_blocks < MIN_RISES)
			continue;
		site->trend =
			weighed_trend(site, shares[i], sample_bytes, process->net_growth_bytes);
		site->growth_bytes_per_minute *=
			site->trend == TREND_GROWING ? 1 - shares[i].covered : 0;
	}
}
