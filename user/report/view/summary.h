/* A view's figures over all its traced processes: peaks take the largest, and the rest the sum. */
#pragma once

#include "profile/schema.h"
#include "report/view/view.h"

struct summary {
	struct totals totals;
	uint64_t peak_rss_bytes;
	GArray *regions; /* struct region_summary, by name */
};

/* All the passes through the regions of one name. */
struct region_summary {
	char name[REGION_NAME_BYTES + 1];
	uint64_t passes;
	uint64_t allocations;
	uint64_t allocated_bytes;
	uint64_t frees;
	uint64_t freed_bytes;
	uint64_t peak_bytes;
};

extern const struct field region_summary_fields[]; /* but for the name */

struct summary summary_of(const struct view *view);
void summary_clear(struct summary *summary);
/* NULL if there is none. */
const struct region_summary *summary_find_region(const struct summary *summary, const char *name);
