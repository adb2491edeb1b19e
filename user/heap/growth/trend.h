/*
 * Whether a site grows, judged from its floor: the least that it held in each window of time. The
 * windows are as many for five days as for five seconds, since they merge in pairs when all are
 * used.
 */
#pragma once

#include "profile/sites.h"

#define HISTORY_WINDOWS 64
#define MIN_RISES 3

struct history {
	const uint64_t *floors; /* in bytes; the last is what the site holds now */
	unsigned length;
	uint64_t start_ns;
	uint64_t window_ns;
	uint64_t noise_bytes; /* a smaller gain may be chance in a sample */
};

/* Sets the site's trend, growth_bytes_per_minute and level_since_ns. */
void trend_judge(const struct history *history, struct site *site);
