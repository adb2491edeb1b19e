#include "engine/preload/channel/ticks.h"

#include "agent/shared/system.h"

#define READING_TRIES 3

void tick_scale_update(struct tick_scale *scale, const struct recording *recording)
{
	uint64_t narrowest = UINT64_MAX;

	/* A reading may be interrupted between the two clocks. */
	for (int i = 0; i < READING_TRIES; i++) {
		const uint64_t before = ticks_now();
		const uint64_t now_ns = recording_now_ns(recording);
		const uint64_t after = ticks_now();

		if (after - before <= narrowest) {
			narrowest = after - before;
			scale->last_ticks = after;
			scale->last_ns = now_ns;
		}
	}
	if (!scale->first_ticks) {
		scale->first_ticks = scale->last_ticks;
		scale->first_ns = scale->last_ns;
	} else if (scale->last_ticks > scale->first_ticks) {
		scale->ns_per_tick = (double)(scale->last_ns - scale->first_ns) /
				     (double)(scale->last_ticks - scale->first_ticks);
	}
}

/* The kernel checks that the counters agree before it keeps time by them. Arm's ticks are too
 * coarse. */
bool ticks_give_order(void)
{
	g_autofree char *source = NULL;

	g_file_get_contents("/sys/devices/system/clocksource/clocksource0/current_clocksource",
			    &source, NULL, NULL);
	return g_strcmp0(source, "tsc\n") == 0;
}
