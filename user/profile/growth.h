/* The verdict on whether a process grows. */
#pragma once

#include "profile/sites.h"

/* Why the verdict is "cannot tell yet". Saved in profiles: add only at the end. */
enum doubt {
	DOUBT_NONE,
	DOUBT_CUT_SHORT, /* by the overhead limit */
	DOUBT_TOO_SHORT,
	DOUBT_LOST_RECORDS, /* a leak may have been among them */
	DOUBT_OLD_BLOCKS,   /* what blocks from before the trace gave back is not known */
	DOUBT_SITE_RISES,   /* the suspects have TREND_UNKNOWN */
	DOUBT_HEAP_RISES,
	DOUBT_RSS_RISES,
};

struct growth {
	enum trend trend; /* never TREND_TURNOVER */
	enum doubt doubt;
	struct figure bytes_per_minute;		/* of its blocks and direct mappings */
	struct figure filling_bytes_per_minute; /* the part that is pages inside existing blocks */
	struct figure rss_bytes_per_minute;	/* without files; 0 unless the RSS grows steadily */
	struct figure smallest_leak_bytes_per_minute; /* that would have shown, if it is level */
	struct figure suggested_trace_ns;	      /* if a longer trace may settle the doubt */
	bool freed_at_exit; /* so the verdict is on the time before that */
};

/* False for a scan, an untraced process, and a profile from a version without this verdict. */
static inline bool growth_was_judged(const struct growth *growth)
{
	return growth->trend != TREND_UNKNOWN || growth->doubt;
}
