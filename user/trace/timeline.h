/* Samples of a process over time. Their number is bounded, however long the trace. */
#pragma once

#include "profile/profile.h"

/* What the previous samples have covered. */
struct timeline_mark {
	struct totals totals;
	uint64_t given_back_calls;
	uint64_t given_back_bytes;
};

/* Samples the process's counts as they are now. */
void timeline_add(struct process *process, struct timeline_mark *mark, uint64_t time_ns,
		  struct figure rss_bytes, struct figure gate_bytes);
