/* The inside of a site table: site_table.c writes, and site_export.c reads. */
#pragma once

#include "base/flat_table.h"
#include "heap/growth/history.h"
#include "heap/sites/site_table.h"

#define SERIAL_SHIFT 48

/* Half a cache line. */
struct live_block {
	uint64_t key; /* the address, with the serial mixed into its top bits */
	uint64_t time_ns;
	uint64_t size : SERIAL_SHIFT;
	uint64_t serial : 16;
	uint32_t site;
	union {
		uint32_t tid;	 /* if every block is reported */
		uint32_t weight; /* in a sample: how many blocks this one stands for */
	};
};

struct site_state {
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t live_blocks;
	uint64_t live_bytes;
	uint64_t temporary;
	/* Saved at the site's first change after a peak. Until then, live_bytes is the figure. */
	uint64_t bytes_at_peak;
	uint64_t peak_number;
	/* The latest run of sizes in one bin, not yet in the table's bins. */
	uint64_t run_length;
	uint16_t run_bin;
	uint8_t function; /* enum allocation_function */
	struct stack_ref stack;
	float weight_carry;
	uint64_t samples;
	double variance;      /* of the estimate of allocations */
	double live_variance; /* of that of live_blocks */
};

/* One bin of one site's histograms. */
struct site_bin {
	uint64_t key;
	uint64_t count;
};

struct site_table {
	struct stack_budget *budget;
	struct flat_table blocks;
	struct flat_table site_indexes;
	struct flat_table bins;
	GArray *sites; /* struct site_state */
	uint64_t sample_bytes;
	bool has_lost_records;
	bool may_hold_freed_blocks;

	/* The latest block of the thread that allocated last, and those of the others. */
	uint32_t latest_tid;
	uint64_t latest_key;
	struct flat_table other_threads;

	uint64_t live_bytes;
	uint64_t peak_bytes;
	uint64_t peak_ns;
	uint64_t peak_number; /* how often peak_bytes has risen */
	uint32_t peak_site;   /* whose allocation set the peak */

	struct history history;
};

enum site_histogram {
	SITE_SIZES,
	SITE_LIFETIMES,
};

static inline uint64_t site_bin_key(uint32_t site, enum site_histogram histogram, uint32_t bin)
{
	return ((uint64_t)site * 2 + histogram) * SIZE_BINS + bin + 1;
}

static inline struct site_state *site_at(const struct site_table *table, uint32_t index)
{
	return &g_array_index(table->sites, struct site_state, index);
}

static inline uint64_t block_weight(const struct site_table *table, const struct live_block *block)
{
	return table->sample_bytes ? block->weight : 1;
}

static inline struct aged_block aged_block_of(const struct site_table *table,
					      const struct live_block *block)
{
	return (struct aged_block){ block->site, block->size, block_weight(table, block),
				    block->time_ns };
}
