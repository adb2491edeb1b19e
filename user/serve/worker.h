/* Work on another thread, whose end the event loop hears of. One piece at a time. */
#pragma once

#include <event2/event.h>

#include "base/error.h"
#include "base/job.h"

struct worker {
	void (*work)(void *context); /* on its own thread */
	void (*done)(void *context); /* then, on that of the loop */
	void *context;
	bool is_busy; /* until done() is called */
	struct job job;
	struct event *ended;
};

/* The first three fields must be set. */
struct error *worker_init(struct worker *worker, struct event_base *loop);
void worker_start(struct worker *worker);
/* Waits for any work, and lets done() know of it. */
void worker_clear(struct worker *worker);
