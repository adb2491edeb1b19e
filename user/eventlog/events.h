/* The events that heaptap writes, as described in docs/event-log.md. */
#pragma once

#include "eventlog/record.h"
#include "profile/profile.h"

/* The source of events: an interval of a timeline, or else a lock wait. */
struct feed_item {
	const struct process *process;
	uint64_t time_ns;
	const struct wait_sample *wait;
	struct timeline_sample interval;
	uint64_t interval_ns;
	uint64_t lost_calls;
};

struct event_sink {
	void (*take)(struct record_origin origin, const struct payload *payload, void *context);
	/* The name of the function that made a call, or NULL. May itself be NULL. */
	const char *(*name_caller)(stack_id stack, void *context);
	void *context;
	bool wants_dalvik_tags;
};

void events_emit(const struct feed_item *item, uint64_t start_unix_ns,
		 const struct event_sink *sink);
