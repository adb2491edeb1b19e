#include "report/view/metric.h"

#include <math.h>

#define SPEC(field, title, is_bytes)                                  \
	{                                                             \
#field, title, is_bytes, offsetof(struct site, field) \
	}

const struct metric_spec metric_specs[METRIC_COUNT] = {
	[METRIC_ALLOCATIONS] = SPEC(allocations, "allocations", false),
	[METRIC_ALLOCATED_BYTES] = SPEC(allocated_bytes, "bytes allocated", true),
	[METRIC_LIVE_BYTES] = SPEC(live_bytes, "bytes live at the end", true),
	[METRIC_BYTES_AT_PEAK] = SPEC(bytes_at_peak, "bytes at the peak", true),
	[METRIC_TEMPORARY] = SPEC(temporary, "temporary blocks", false),
	[METRIC_LOST_BYTES] = SPEC(lost_bytes, "bytes lost", true),
};

const char *metric_title(const struct profile *profile, enum metric metric)
{
	return profile->engine == ENGINE_SCAN && metric == METRIC_LIVE_BYTES
		       ? "bytes in use"
		       : metric_specs[metric].title;
}

struct short_text metric_format(enum metric metric, uint64_t value)
{
	if (value == UNMEASURED)
		return (struct short_text){ "unknown" };
	return metric_specs[metric].is_bytes ? format_size(value) : format_count(value);
}

/* Each sample is an independent draw, and a figure rests on its share of the site's samples. */
unsigned metric_margin_percent(enum metric metric, const struct site *site)
{
	const bool is_live = metric == METRIC_LIVE_BYTES;
	const uint64_t margin = figure_or(
		is_live ? site->live_blocks_margin : site->allocations_margin, UNMEASURED);

	if (margin != UNMEASURED && metric != METRIC_BYTES_AT_PEAK)
		return (unsigned)MIN(ceil(100.0 * margin /
					  MAX(is_live ? site->live_blocks : site->allocations, 1)),
				     196);

	const uint64_t all =
		metric_specs[metric].is_bytes ? site->allocated_bytes : site->allocations;
	const double share = (double)figure_or_zero(metric_value(metric, site)) / MAX(all, 1);

	/* Samples of unequal weights say less than their number, which the site's margin allows
	 * for. */
	if (margin != UNMEASURED && share)
		return (unsigned)MIN(ceil(100.0 * margin / MAX(site->allocations, 1) / sqrt(share)),
				     196);

	const double draws = site->samples * share;
	const double unseen = 1 - (double)site->samples / MAX(site->allocations, 1);

	return (unsigned)ceil(196 * sqrt(MAX(unseen, 0) / MAX(draws, 1)));
}
