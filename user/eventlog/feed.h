/* Turns a profile, which may still be growing, into events. */
#pragma once

#include "eventlog/events.h"

struct event_feed;

struct event_feed *event_feed_new(struct event_sink sink);
void event_feed_free(struct event_feed *feed);
DEFINE_AUTO(event_feed, event_feed_free)

/*
 * Hands the sink, in the order of time, the events of some processes (const struct process *)
 * that it has not had yet. Each call must be given the same trace, at a later moment.
 */
void event_feed_advance(struct event_feed *feed, const struct profile *profile,
			const GPtrArray *processes);
