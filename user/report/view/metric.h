/* The figures by which call sites are ranked and drawn. */
#pragma once

#include "base/units.h"
#include "profile/profile.h"

#define METRIC_NAMES "allocations|allocated_bytes|live_bytes|bytes_at_peak|temporary|lost_bytes"

enum metric {
	METRIC_ALLOCATIONS,
	METRIC_ALLOCATED_BYTES,
	METRIC_LIVE_BYTES,
	METRIC_BYTES_AT_PEAK,
	METRIC_TEMPORARY,
	METRIC_LOST_BYTES,
	METRIC_COUNT,
	METRIC_NOT_CHOSEN = METRIC_COUNT,
};

struct metric_spec {
	const char *name;  /* as in JSON */
	const char *title; /* for a person */
	bool is_bytes;
	size_t offset;
};

extern const struct metric_spec metric_specs[METRIC_COUNT];

static inline struct figure metric_value(enum metric metric, const struct site *site)
{
	const size_t offset = metric_specs[metric].offset;

	if (metric == METRIC_BYTES_AT_PEAK || metric == METRIC_TEMPORARY ||
	    metric == METRIC_LOST_BYTES)
		return G_STRUCT_MEMBER(struct figure, site, offset);
	return figure_of(G_STRUCT_MEMBER(uint64_t, site, offset));
}

/* The title in the report of a trace, or of a scan. */
const char *metric_title(const struct profile *profile, enum metric metric);
struct short_text metric_format(enum metric metric, uint64_t value);

/* The 95% margin of a sampled site's figure. */
unsigned metric_margin_percent(enum metric metric, const struct site *site);
