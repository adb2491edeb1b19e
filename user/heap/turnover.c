#include "heap/turnover.h"

#include <math.h>

#include "heap/trend.h"

/* A factor of two. */
#define NEARBY_BINS 8
/* Allocators split and join larger blocks, so that their addresses tell nothing. */
#define MAX_SLAB_BLOCK_BYTES (8 * KIB)

/* The old frees that no site has claimed yet. */
struct pools {
	double counts[SIZE_CLASSES];
	bool knows_small_blocks; /* had the unknown ones been like new small ones, we would know */
};

/* One site's live blocks by class, and how well the old frees account for them. */
struct claim {
	uint32_t site;
	struct histogram classes;
	double fit;
	double covered;
	bool took_unknown;
	bool matches_by_count_alone;
};

/* The part of a site's live blocks that stands against old frees. */
struct share {
	double covered;
	bool is_guess; /* it rests on frees that may as well be of other blocks */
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

static void cover_by_class(struct claim *claim, struct pools *pools)
{
	for (uint32_t i = 0; i < claim->classes.length; i++) {
		const uint32_t bin = claim->classes.bins[i].bin;
		const double count = claim->classes.bins[i].count;
		double taken = take(&pools->counts[bin], count);

		/* Such a block may have been rounded up to whole pages. */
		if (bin_floor(bin) >= GLIBC_MIN_MMAP_BYTES)
			taken += take(&pools->counts[bin + 1], count - taken);
		claim->covered += taken;
		if (!pools->knows_small_blocks || bin_floor(bin) > MAX_SLAB_BLOCK_BYTES)
			take_unknown(claim, pools, count - taken);
	}
}

/* A cache's entries vary in size. They show by matching in part, or by going one for one. */
static void cover_by_nearby_classes(struct claim *claim, struct pools *pools)
{
	const struct histogram *classes = &claim->classes;
	const uint32_t first = MAX(classes->bins[0].bin, NEARBY_BINS) - NEARBY_BINS;
	const uint32_t end =
		MIN(classes->bins[classes->length - 1].bin + NEARBY_BINS + 1, SIZE_BINS);
	const double count = histogram_sum(classes), rest = count - claim->covered;
	double nearby = 0;

	for (uint32_t bin = first; bin < end; bin++)
		nearby += pools->counts[bin];
	if (claim->covered < count / 4 && fabs(nearby - rest) > rest / 5 &&
	    fabs(nearby + pools->counts[UNKNOWN_CLASS] - rest) > rest / 5)
		return;
	claim->matches_by_count_alone = claim->covered < count / 4;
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

static void clear_claim(void *element)
{
	histogram_clear(&((struct claim *)element)->classes);
}

/* Of the blocks allocated since a time. */
static GArray *rank_claims(const GArray *holdings, uint64_t since_ns, const struct pools *pools,
			   struct process *process)
{
	GArray *claims = g_array_new(FALSE, TRUE, sizeof(struct claim));

	g_array_set_clear_func(claims, clear_claim);
	g_array_set_size(claims, process->sites->len);
	for (guint i = 0; i < holdings->len; i++) {
		const struct holding *holding = &g_array_index(holdings, struct holding, i);

		if (holding->time_ns >= since_ns)
			histogram_add(&g_array_index(claims, struct claim, holding->site).classes,
				      size_bin(rounded_size(process, holding->size)),
				      holding->count);
	}
	for (guint i = 0; i < claims->len; i++) {
		struct claim *claim = &g_array_index(claims, struct claim, i);

		claim->site = i;
		if (!claim->classes.length)
			continue;

		struct claim trial = *claim;
		struct pools untouched = *pools;

		cover_by_class(&trial, &untouched);
		claim->fit = 2 * trial.covered - histogram_sum(&claim->classes);
		/* It may be a cache that has finished turning over since then. */
		if (since_ns &&
		    g_array_index(process->sites, struct site, i).trend != TREND_GROWING)
			claim->fit = INFINITY;
	}
	g_array_sort(claims, best_fit_first);
	return claims;
}

static struct pools fill_pools(const struct old_frees *frees, const struct checkpoint *since,
			       const struct process *process)
{
	struct pools pools = { .counts[UNKNOWN_CLASS] = process->totals.unmatched_frees };

	if (!frees)
		return pools;
	/* The frees that we were told of stand for those that were lost or not sampled. */
	for (unsigned i = 0; i < SIZE_CLASSES; i++)
		pools.counts[i] = fdim(frees->counts[i], since ? since->counts[i] : 0) *
				  process->totals.unmatched_frees / frees->total;
	pools.knows_small_blocks = frees->reused > 2 * frees->counts[UNKNOWN_CLASS];
	return pools;
}

static struct share share_of(const struct claim *claim, const struct pools *left)
{
	const double count = MAX(histogram_sum(&claim->classes), 1);
	const bool had_plenty = claim->took_unknown && left->counts[UNKNOWN_CLASS] > count;

	return (struct share){ claim->covered / count,
			       had_plenty || claim->matches_by_count_alone };
}

/* Raises each site's share to what the old frees cover, since a checkpoint if one is given. */
static void share_out(const struct old_frees *frees, const struct checkpoint *since,
		      const GArray *holdings, struct process *process, struct share *shares)
{
	struct pools pools = fill_pools(frees, since, process);
	g_autoptr(GArray) claims =
		rank_claims(holdings, since ? frees->start_ns + since->age_ns : 0, &pools, process);
	struct claim *ranked = (struct claim *)claims->data;

	for (guint i = 0; i < claims->len; i++)
		cover_by_class(&ranked[i], &pools);
	for (guint i = 0; i < claims->len; i++)
		if (ranked[i].classes.length)
			cover_by_nearby_classes(&ranked[i], &pools);
	for (guint i = 0; i < claims->len; i++) {
		const struct share share = share_of(&ranked[i], &pools);

		if (share.covered > shares[ranked[i].site].covered)
			shares[ranked[i].site] = share;
	}
}

static enum trend weighed_trend(const struct site *site, struct share share, uint64_t sample_bytes,
				int64_t net_bytes)
{
	const double own_bytes = (1 - share.covered) * site->live_bytes;
	const double sampling_error = sqrt((double)site->live_bytes * sample_bytes);

	/* Old entries of quite other sizes cover nothing, but show in a heap that has not grown. */
	if (net_bytes != UNMEASURED_SIGNED && llabs(net_bytes) < own_bytes / 8)
		return TREND_TURNOVER;
	if (share.covered > 0.9 || (share.covered > 0 && own_bytes < 3 * sampling_error))
		return share.is_guess ? TREND_UNKNOWN : TREND_TURNOVER;
	/* It may leak a few of its entries, or be about to evict a batch. */
	return share.covered > 0.75 ? TREND_UNKNOWN : TREND_GROWING;
}

void turnover_weigh(struct old_frees *frees, const GArray *holdings, uint64_t sample_bytes,
		    struct process *process)
{
	if (!has_old_frees(process))
		return;

	g_autofree struct share *shares = g_new0(struct share, process->sites->len);

	share_out(frees, NULL, holdings, process, shares);
	/* A cache may have had room for a while, and only then begun to evict. */
	if (frees && 2 * frees->start_ns <= process->start_ns + process->end_ns) {
		old_frees_pass_time(frees, process->end_ns);
		share_out(frees, &frees->older, holdings, process, shares);
	}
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
