/* Looks at a trace's images at every interval, and at their end: timeline, RSS and memory. */
#pragma once

#include "engine/engine.h"
#include "trace/leak_searches.h"

struct observer {
	struct recording *recording;
	struct engine *engine;
	struct footprint_history *history;
	struct memory_sampler *sampler;
	struct class_counter *class_counter;
	struct leak_searches *searches;
	bool searches_leaks;
	bool takes_readings;
	uint64_t oom_kills;
	uint64_t oom_kill_seen_ns; /* 0 if there has been none during the trace */
};

void observer_init(struct observer *observer, struct recording *recording, bool searches_leaks,
		   uint64_t max_memory_bytes);
void observer_clear(struct observer *observer);

void observer_sample(struct observer *observer);
/* The engine's hooks; context is the observer. */
void observer_before_exit(struct image *image, void *context);
void observer_after_exit(struct image *image, void *context);
/* The last look at the images that outlive the trace. */
void observer_finish(struct observer *observer);
/* Adds what was read about sites to a snapshot of the recording. */
void observer_annotate(const struct observer *observer, struct profile *snapshot);
