/* Turns the processor's ticks into the trace's time. */
#pragma once

#include "heap/recording.h"

struct tick_scale {
	uint64_t first_ticks;
	uint64_t first_ns;
	uint64_t last_ticks;
	uint64_t last_ns;
	double ns_per_tick;
};

/* Reads both clocks. The first call only sets the origin. */
void tick_scale_update(struct tick_scale *scale, const struct recording *recording);

/* Never later than the last update, whatever a target has written. */
static inline uint64_t ticks_to_time_ns(const struct tick_scale *scale, uint64_t ticks)
{
	const int64_t age = scale->last_ticks - ticks;
	const double age_ns = (double)MAX(age, 0) * scale->ns_per_tick;

	return age_ns < (double)(int64_t)scale->last_ns ? scale->last_ns - (int64_t)age_ns : 0;
}

/* Whether ticks alone tell which of two threads' events came first. */
bool ticks_give_order(void);
