/* A history together with the blocks that are live now, from which curves are drawn. */
#pragma once

#include "base/cleanup.h"
#include "heap/growth/history.h"

struct census {
	struct history *history;
	uint64_t until_ns;
	unsigned windows; /* that are judged */
	double window_minutes;
	double old_weight; /* the old frees that were reported stand for those that were not */
	struct flat_table survivors;
	GArray *sorted_survivors;
	GArray *sorted_cohorts;
	double requested_bytes[BLOCK_CLASSES]; /* of the live blocks */
	double rounded_bytes[BLOCK_CLASSES];
	double blocks[BLOCK_CLASSES];
};

/* The process's end_ns and totals must be set. Nothing after until_ns is judged. */
struct census *census_new(struct history *history, uint64_t until_ns);
void census_free(struct census *census);
DEFINE_AUTO(census, census_free)

static inline double census_minutes(const struct census *census)
{
	return census->windows * census->window_minutes;
}

void census_add(struct census *census, const struct aged_block *block);
/* After the last block, and before any curve. */
void census_finish(struct census *census);

struct curves census_empty_curves(const struct census *census);
/* Adds one series. Returns false if the series has never held anything to speak of. */
bool curves_add_series(struct curves *sum, const struct census *census, uint32_t series);

/*
 * Adds `amount` to the classes, as the site's blocks are spread over them, and raised by the
 * allocator's rounding. A site that holds nothing goes by the sizes that it has allocated.
 */
void census_spread(const struct census *census, uint32_t site, const struct histogram *sizes,
		   double amount, double classes[BLOCK_CLASSES]);
/* Requested bytes for each rounded byte of a class. */
double census_requested_share(const struct census *census, unsigned class);
