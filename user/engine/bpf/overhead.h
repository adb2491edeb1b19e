/* How much of their time the target's threads lose to probes. */
#pragma once

#include "engine/bpf/follow/images.h"
#include "target/thread_times.h"

/* The losses of one thread, or of a group that counts as one. Times are wall-clock times. */
struct overhead_account {
	double lost_ns;
	/* The next three cover the time since the losses were last within the limit. */
	double excess_ns;
	double recent_lost_ns;
	double recent_ns;
};

struct overhead_meter {
	GHashTable *threads; /* struct metered_thread, by task */
	struct thread_finder finder;
	uint64_t time_ns; /* of the last reading, on the monotonic clock */
	uint64_t ended_cost_ns;
	uint64_t ended_life_ns;
	struct overhead_account ended_threads;
	struct overhead_account all_cpus;
	double most_lost_ns;
};

/* `limit` is the share of its time that a thread may lose. */
struct overhead_reading overhead_meter_read(struct overhead_meter *meter,
					    const struct programs *programs,
					    const struct slots *slots, double limit);
void overhead_meter_clear(struct overhead_meter *meter);
