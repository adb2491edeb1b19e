#include "heap/growth/census.h"

#include <math.h>

#include "base/clock.h"

/* The live blocks of one series that were born in one window. A site's are kept by class too. */
struct survivors {
	uint64_t key; /* as a cohort's, with the class in place of the last window */
	double samples;
	double blocks;
	double bytes;
	double rounded_bytes;
	double lateness; /* the part of the window that had passed at each birth, times the bytes */
};

struct census *census_new(struct history *history, uint64_t until_ns)
{
	const struct process *process = history->process;
	struct census *census = g_new0(struct census, 1);

	history_position(history, process->end_ns);
	census->history = history;
	census->until_ns = until_ns;
	census->windows = history_position(history, until_ns);
	census->window_minutes = (double)history->window_ns / (60 * NS_PER_S);
	census->old_weight =
		history->is_heap && history->old_blocks
			? figure_or_zero(process->totals.unmatched_frees) / history->old_blocks
			: 1;
	census->sorted_survivors = g_array_new(FALSE, FALSE, sizeof(struct survivors));
	census->sorted_cohorts = g_array_new(FALSE, FALSE, sizeof(struct cohort));
	return census;
}

void census_free(struct census *census)
{
	flat_clear(&census->survivors);
	g_array_unref(census->sorted_survivors);
	g_array_unref(census->sorted_cohorts);
	g_free(census);
}

static void add_survivors(struct flat_table *table, struct survivors more)
{
	struct survivors *sum = FLAT_ENSURE(table, struct survivors, more.key);

	sum->samples += more.samples;
	sum->blocks += more.blocks;
	sum->bytes += more.bytes;
	sum->rounded_bytes += more.rounded_bytes;
	sum->lateness += more.lateness;
}

void census_add(struct census *census, const struct aged_block *block)
{
	struct history *history = census->history;
	const double born =
		history_position(history, MIN(block->born_ns, history->process->end_ns));
	const uint64_t rounded = history_rounded_size(history, block->size);
	const double bytes = (double)MAX(block->size, 1) * block->weight;

	add_survivors(&census->survivors,
		      (struct survivors){ cohort_key(SERIES_SITE + block->site, born + 1,
						     history_class(history, rounded)),
					  1, block->weight, bytes, (double)rounded * block->weight,
					  bytes * (born - (unsigned)born) });
}

DEFINE_SMALLEST_FIRST(by_key, struct cohort, key)

void census_finish(struct census *census)
{
	struct flat_table by_class = { 0 };

	FLAT_EACH(&census->survivors, const struct survivors, some) {
		const uint8_t class = some->key, born = some->key >> 8;

		census->requested_bytes[class] += some->bytes;
		census->rounded_bytes[class] += some->rounded_bytes;
		census->blocks[class] += some->blocks;
		add_survivors(
			&by_class,
			(struct survivors){ cohort_key(SERIES_NEW + class, born, 0), some->samples,
					    some->blocks, some->rounded_bytes, some->rounded_bytes,
					    some->lateness * some->rounded_bytes / some->bytes });
		g_array_append_val(census->sorted_survivors, *some);
	}
	FLAT_EACH(&by_class, const struct survivors, some)
		g_array_append_val(census->sorted_survivors, *some);
	FLAT_EACH(&census->history->cohorts, const struct cohort, cohort)
		g_array_append_val(census->sorted_cohorts, *cohort);
	flat_clear(&by_class);
	flat_clear(&census->survivors);
	g_array_sort(census->sorted_survivors, by_key);
	g_array_sort(census->sorted_cohorts, by_key);
}

/* The first entry of a sorted array that belongs to the series or a later one. */
static const void *first_of(GArray *sorted, uint64_t series)
{
	const size_t size = g_array_get_element_size(sorted);
	size_t low = 0, high = sorted->len;

	while (low < high) {
		const size_t middle = (low + high) / 2;

		if (*(const uint64_t *)(sorted->data + middle * size) >> 16 < series)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? sorted->data + low * size : sorted->data;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration
#define FOR_EACH_OF_SERIES(type, item, sorted, series)                                           \
	for (const type *item = first_of(sorted, series), *end = first_of(sorted, (series) + 1); \
	     item != end; item++)
// NOLINTEND(bugprone-macro-parentheses)

struct curves census_empty_curves(const struct census *census)
{
	return curves_empty(census->windows, census->window_minutes);
}

bool curves_add_series(struct curves *sum, const struct census *census, uint32_t series)
{
	const GArray *all = census->history->series;
	const double *freed =
		series < all->len ? g_array_index(all, struct series, series).changes : NULL;
	const double weight = series >= SERIES_OLD && series < SERIES_SITE ? census->old_weight : 1;
	double changes[SPANS][WINDOWS + 2] = { 0 };
	bool has_blocks = freed;

	if (freed)
		memcpy(changes[0], freed, sizeof(changes[0]));
	FOR_EACH_OF_SERIES(struct survivors, some, census->sorted_survivors, series)
	{
		const uint8_t born = some->key >> 8;

		changes[0][born - 1] += some->bytes - some->lateness;
		changes[0][born] += some->lateness;
		for (unsigned span = 1; span < SPANS; span++)
			changes[span][born] += some->bytes;
		sum->live_samples += some->samples;
		sum->live_blocks += some->blocks;
		sum->live_bytes += some->bytes;
		has_blocks = true;
	}
	FOR_EACH_OF_SERIES(struct cohort, cohort, census->sorted_cohorts, series)
	{
		const uint8_t born = cohort->key >> 8, ended = cohort->key;

		for (unsigned span = 1; span < SPANS; span++) {
			if (ended <= born + span_windows(census->windows, span))
				continue;
			changes[span][born] += cohort->bytes;
			changes[span][ended - span_windows(census->windows, span)] -= cohort->bytes;
		}
	}
	for (unsigned span = 0; has_blocks && span < SPANS; span++) {
		double level = 0;

		for (unsigned i = 0; i < sum->of[span].length; i++)
			sum->of[span].bytes[i] += weight * (level += changes[span][i]);
	}
	return has_blocks;
}

void census_spread(const struct census *census, uint32_t site, const struct histogram *sizes,
		   double amount, double classes[BLOCK_CLASSES])
{
	double all = 0, later = 0;

	/* What the site kept from its start-up says little about what it gains now. */
	FOR_EACH_OF_SERIES(struct survivors, some, census->sorted_survivors, SERIES_SITE + site)
	{
		all += some->bytes;
		later += (uint8_t)(some->key >> 8) > census->windows / 4 ? some->bytes : 0;
	}
	FOR_EACH_OF_SERIES(struct survivors, some, census->sorted_survivors, SERIES_SITE + site)
	if (!later || (uint8_t)(some->key >> 8) > census->windows / 4)
		classes[(uint8_t)some->key] += amount * some->rounded_bytes / (later ?: all);
	if (all)
		return;
	for (uint32_t i = 0; i < sizes->length; i++)
		all += (bin_floor(sizes->bins[i].bin) + 1.0) * sizes->bins[i].count;
	for (uint32_t i = 0; i < sizes->length; i++) {
		const uint64_t rounded =
			history_rounded_size(census->history, bin_floor(sizes->bins[i].bin));

		classes[history_class(census->history, rounded)] +=
			amount * rounded * sizes->bins[i].count / all;
	}
	if (!all)
		classes[0] += amount;
}

double census_requested_share(const struct census *census, unsigned class)
{
	const double ceiling = block_class_ceiling(class);

	if (census->blocks[class])
		return census->requested_bytes[class] / census->rounded_bytes[class];
	/* glibc adds 8 to 23 bytes, and a class is up to a quarter larger than the one below. */
	return census->history->process->allocator == ALLOCATOR_GLIBC ? fdim(1, 15.5 / ceiling)
								      : 0.9;
}
