/* Small pieces of English that reports share. */
#pragma once

#include "base/units.h"
#include "profile/growth.h"

struct phrase {
	char text[64];
};

/* "1 site", "1,200 sites", "2 processes" */
struct phrase count_of(uint64_t count, const char *noun);
/* "12 MiB", or "unknown". */
struct short_text format_measured_size(struct figure bytes);
/* "37%". Only none is "0%", and only all is "100%". */
struct short_text format_share(uint64_t part, uint64_t whole);
/* "lost", "partly lost", "held by g_orders" or "still held"; NULL if unknown. The caller frees it.
 */
char *site_fate_phrase(const struct site *site);
/* "grows by 5 MiB/min", "does not grow" or "cannot tell yet whether it grows". */
struct phrase growth_phrase(struct growth growth);
