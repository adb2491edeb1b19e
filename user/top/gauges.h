/* The figures above top's list of sites, over all the processes of a trace. */
#pragma once

#include "profile/profile.h"

/* Up to 15 bytes, up to 63, and so on by fours; the last has all the rest. */
#define SIZE_CLASSES 8
#define SMALLEST_CLASS_LIMIT 16

struct gauges {
	uint64_t time_ns;
	uint64_t processes; /* that are running */
	bool is_complete;
	struct totals totals; /* what is live counts only in running processes */
	struct totals per_second;
	uint64_t sizes[SIZE_CLASSES];
	uint64_t rss_bytes;
	struct figure heap_in_use_bytes; /* resident */
	struct figure heap_free_bytes;
};

/* Rates are taken over the time since the previous update. Start from zeros. */
void gauges_update(struct gauges *gauges, const struct profile *profile);
