/* A way for events to travel, with both of its ends in this process. */
#pragma once

#include <stdint.h>
#include <time.h>

#include "base/error.h"

struct event_channel {
	clockid_t clock; /* of its timestamps */
	int fd;		 /* readable once an event has arrived */
	void (*send)(struct event_channel *channel);
	/* Takes the event that has arrived, and returns its timestamp. */
	uint64_t (*receive)(struct event_channel *channel);
	void (*close)(struct event_channel *channel);
};

/* Each sets *out also on failure, for the caller to close. */
struct error *ring_channel_open(struct event_channel **out);
struct error *socket_channel_open(struct event_channel **out);
