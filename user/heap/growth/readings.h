/* Whether a figure grows that is read from outside, at uneven times. */
#pragma once

#include "heap/growth/trend.h"
#include "profile/profile.h"

/* Fewer readings than this give a rate, but no shape. */
#define MIN_READINGS_FOR_SHAPE 12
#define MIN_READINGS_FOR_FALL 6

struct reading {
	uint64_t time_ns;
	double bytes;
};

/* Takes at least two struct reading, in order. Too few for a shape give TREND_UNKNOWN. */
struct slope readings_judge(const GArray *readings);
/* Whether there are readings from enough of a trace of this length to stand for it. */
bool readings_cover(const GArray *readings, uint64_t duration_ns);

/* In bytes a minute. The true rate may be higher by the margin. */
struct fall {
	double rate;
	double margin;
};

/* How fast a figure falls that can only fall. Up to swing_bytes of an early fall do not count. */
struct fall readings_fall(const GArray *readings, double swing_bytes);

typedef struct figure sample_figure(const struct process *, const struct timeline_sample *);

/* Judges one figure of the timeline. False if its readings do not cover the time. */
bool timeline_judge(const struct process *process, uint64_t until_ns, sample_figure *figure_in,
		    struct slope *out);
