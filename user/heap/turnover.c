#include "heap/turnover.h"

#include <math.h>

#include "base/clock.h"
#include "base/units.h"

/* The class of a block is the size_bin() of its rounded size. */
#define UNKNOWN_CLASS SIZE_BINS
#define CLASSES (SIZE_BINS + 1)

#define GLIBC_MIN_OVERHEAD 8
#define GLIBC_MAX_OVERHEAD 23
#define GLIBC_MIN_MMAP_BYTES (128 * KIB)

#define FIRST_CHECKPOINT_NS (100 * NS_PER_MS)

struct checkpoint {
	uint64_t age_ns;
	uint64_t counts[CLASSES];
};

struct turnover {
	uint64_t start_ns;
	uint64_t counts[CLASSES];
	uint64_t total;
	/* Each is twice as old as the one before, so `older` is a quarter to half of the way in. */
	struct checkpoint older, newer;
};

/* One site's live blocks by class, and how well the unmatched frees account for them. */
struct claim {
	uint32_t site;
	struct histogram classes;
	double fit;
};

struct turnover *turnover_new(uint64_t start_ns)
{
	struct turnover *turnover = g_new0(struct turnover, 1);

	turnover->start_ns = start_ns;
	turnover->newer.age_ns = FIRST_CHECKPOINT_NS;
	return turnover;
}

void turnover_free(struct turnover *turnover)
{
	g_free(turnover);
}

static void pass_time(struct turnover *turnover, uint64_t time_ns)
{
	while ((time_ns - MIN(time_ns, turnover->start_ns)) / 2 >= turnover->newer.age_ns) {
		turnover->older = turnover->newer;
		turnover->newer.age_ns *= 2;
		memcpy(turnover->newer.counts, turnover->counts, sizeof(turnover->counts));
	}
}

void turnover_add_unmatched(struct turnover *turnover, uint64_t time_ns, uint64_t size)
{
	pass_time(turnover, time_ns);
	turnover->counts[size == UNMEASURED ? UNKNOWN_CLASS : size_bin(size)]++;
	turnover->total++;
}

bool turnover_matters(const struct process *process)
{
	return process->origin != ORIGIN_EXEC && process->totals.unmatched_frees > 0;
}

static uint64_t rounded_size(const struct process *process, uint64_t size)
{
	if (process->allocator != ALLOCATOR_GLIBC)
		return size;
	return MAX(32, (size + GLIBC_MAX_OVERHEAD) & ~UINT64_C(15));
}

/* The mean size in the bin with the most live blocks, given that the others' are mid-bin. */
static double commonest_live_size(const struct process *process)
{
	double live[SIZE_BINS] = { 0 }, bytes = process->totals.live_bytes;
	unsigned fullest = 0;

	for (uint32_t i = 0; i < process->allocation_sizes.length; i++)
		live[process->allocation_sizes.bins[i].bin] +=
			process->allocation_sizes.bins[i].count;
	for (uint32_t i = 0; i < process->free_sizes.length; i++)
		live[process->free_sizes.bins[i].bin] -= process->free_sizes.bins[i].count;
	for (unsigned bin = 0; bin < SIZE_BINS; bin++)
		fullest = live[bin] > live[fullest] ? bin : fullest;
	for (unsigned bin = 0; bin + 1 < SIZE_BINS; bin++)
		if (bin != fullest)
			bytes -= live[bin] * ((double)bin_floor(bin) + bin_floor(bin + 1) - 1) / 2;
	return bytes / MAX(live[fullest], 1);
}

/* Without blocks to look at: the old ones are taken to be like most of the new, if they can be. */
static double guess_overhead(const struct process *process)
{
	const double old_size = (double)process->unmatched_bytes / process->totals.unmatched_frees;
	const double overhead = old_size - commonest_live_size(process);
	const double possible = CLAMP(overhead, GLIBC_MIN_OVERHEAD, GLIBC_MAX_OVERHEAD);

	return fabs(overhead - possible) < 8 ? possible
					     : (GLIBC_MIN_OVERHEAD + GLIBC_MAX_OVERHEAD) / 2.0;
}

/* What the allocator added to the mean unmatched block, as it did to live ones of its class. */
static double mean_overhead(const struct turnover *turnover, const GArray *holdings,
			    const struct process *process)
{
	double blocks[SIZE_BINS] = { 0 }, overheads[SIZE_BINS] = { 0 }, sum = 0;

	if (process->allocator != ALLOCATOR_GLIBC)
		return 0;

	const double guess = guess_overhead(process);

	if (!turnover)
		return guess;
	for (guint i = 0; i < holdings->len; i++) {
		const struct holding *holding = &g_array_index(holdings, struct holding, i);
		const uint64_t rounded = rounded_size(process, holding->size);

		blocks[size_bin(rounded)] += holding->count;
		overheads[size_bin(rounded)] += (double)holding->count * (rounded - holding->size);
	}
	for (unsigned bin = 0; bin < SIZE_BINS; bin++)
		sum += turnover->counts[bin] * (blocks[bin] ? overheads[bin] / blocks[bin] : guess);
	return sum / turnover->total;
}

static double per_minute(double bytes, uint64_t ns)
{
	return bytes * 60 * NS_PER_S / ns;
}

static uint64_t halfway_ns(const struct process *process)
{
	return process->start_ns + (process->end_ns - process->start_ns) / 2;
}

/* Over the later half of the timeline, so that a start-up does not count. */
static int64_t recent_growth_per_minute(const struct process *process)
{
	for (guint i = process->timeline->len; i-- > 0;) {
		const struct timeline_sample *sample =
			&g_array_index(process->timeline, struct timeline_sample, i);

		if (sample->time_ns <= halfway_ns(process) && sample->live_bytes != UNMEASURED)
			return per_minute((double)process->totals.live_bytes - sample->live_bytes,
					  process->end_ns - sample->time_ns);
	}
	return UNMEASURED_SIGNED;
}

static void set_net_growth(const struct turnover *turnover, const GArray *holdings,
			   struct process *process)
{
	const uint64_t duration_ns = process->end_ns - process->start_ns;
	double net = process->totals.live_bytes;

	process->net_growth_bytes = process->net_growth_bytes_per_minute = UNMEASURED_SIGNED;
	if (turnover_matters(process)) {
		if (process->unmatched_bytes == UNMEASURED)
			return;
		net -= process->unmatched_bytes -
		       mean_overhead(turnover, holdings, process) * process->totals.unmatched_frees;
	}
	process->net_growth_bytes = llround(net);
	if (duration_ns < NS_PER_S)
		return;
	process->net_growth_bytes_per_minute = process->origin == ORIGIN_EXEC
						       ? recent_growth_per_minute(process)
						       : (int64_t)per_minute(net, duration_ns);
}

static double take(double *pool, double wanted)
{
	const double taken = MIN(*pool, wanted);

	*pool -= taken;
	return taken;
}

/* Takes a site's blocks out of the pools; returns how many of them were there. */
static double cover(const struct claim *claim, double *pools)
{
	double covered = 0;

	for (uint32_t i = 0; i < claim->classes.length; i++) {
		const uint32_t bin = claim->classes.bins[i].bin;
		const double count = claim->classes.bins[i].count;
		double taken = take(&pools[bin], count);

		/* Such a block may have been rounded up to whole pages. */
		if (bin_floor(bin) >= GLIBC_MIN_MMAP_BYTES)
			taken += take(&pools[bin + 1], count - taken);
		covered += taken + take(&pools[UNKNOWN_CLASS], count - taken);
	}
	return covered;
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
static GArray *rank_claims(const GArray *holdings, uint64_t since_ns, const double *pools,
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
		double trial[CLASSES];

		claim->site = i;
		/* It may be a cache that has finished turning over since then. */
		if (since_ns &&
		    g_array_index(process->sites, struct site, i).trend != TREND_GROWING)
			claim->fit = INFINITY;
		else if (claim->classes.length)
			claim->fit = 2 * cover(claim, memcpy(trial, pools, sizeof(trial))) -
				     histogram_sum(&claim->classes);
	}
	g_array_sort(claims, best_fit_first);
	return claims;
}

/* Raises each site's share to what the unmatched frees cover, since a checkpoint if one is given.
 */
static void share_out(const struct turnover *turnover, const struct checkpoint *since,
		      const GArray *holdings, struct process *process, double *shares)
{
	double pools[CLASSES] = { [UNKNOWN_CLASS] = process->totals.unmatched_frees };

	/* The frees that we were told of stand for those that were lost or not sampled. */
	for (unsigned i = 0; turnover && i < CLASSES; i++)
		pools[i] = (double)(turnover->counts[i] - (since ? since->counts[i] : 0)) *
			   process->totals.unmatched_frees / turnover->total;

	g_autoptr(GArray) claims = rank_claims(
		holdings, since ? turnover->start_ns + since->age_ns : 0, pools, process);

	for (guint i = 0; i < claims->len; i++) {
		const struct claim *claim = &g_array_index(claims, struct claim, i);
		const double share = cover(claim, pools) / MAX(histogram_sum(&claim->classes), 1);

		shares[claim->site] = MAX(shares[claim->site], share);
	}
}

/* covered is the share of its live blocks that stand against unmatched frees. */
static void discount(struct site *site, double covered, uint64_t sample_bytes, int64_t net_bytes)
{
	const double own_bytes = (1 - covered) * site->live_bytes;
	const double sampling_error = sqrt((double)site->live_bytes * sample_bytes);
	/* Old entries of other sizes cover nothing, but show in a heap that has not grown. */
	const bool is_offset = net_bytes != UNMEASURED_SIGNED && llabs(net_bytes) < own_bytes / 8;

	if (covered > 0.75 || (covered > 0 && own_bytes < 3 * sampling_error) || is_offset) {
		site->trend = TREND_TURNOVER;
		site->growth_bytes_per_minute = 0;
	} else {
		site->growth_bytes_per_minute *= 1 - covered;
	}
}

void turnover_weigh(struct turnover *turnover, const GArray *holdings, uint64_t sample_bytes,
		    struct process *process)
{
	set_net_growth(turnover, holdings, process);
	if (!turnover_matters(process))
		return;

	g_autofree double *shares = g_new0(double, process->sites->len);

	share_out(turnover, NULL, holdings, process, shares);
	/* A cache may have had room for a while, and only then begun to evict. */
	if (turnover && turnover->start_ns <= halfway_ns(process)) {
		pass_time(turnover, process->end_ns);
		share_out(turnover, &turnover->older, holdings, process, shares);
	}
	for (guint i = 0; i < process->sites->len; i++) {
		struct site *site = &g_array_index(process->sites, struct site, i);

		if (site->trend == TREND_GROWING)
			discount(site, shares[i], sample_bytes, process->net_growth_bytes);
	}
}
