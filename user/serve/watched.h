/* A TARGET of serve. A name follows whichever process has it; a pid stands for one process. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "serve/trace_counts.h"

struct watched {
	const char *name; /* as it was typed */

	/* For the thread of the event loop. */
	struct trace_counts counts;
	uint64_t rests_until_ns;       /* on the monotonic clock */
	struct continuous *continuous; /* NULL without --inject */

	struct profile *sums; /* the last cumulative answer, or NULL; for the profiler's job */
	bool is_down;	      /* for the scraper's job */

	GMutex lock; /* guards pid and folder */
	pid_t pid;
	int folder; /* /proc/PID, which stays with that process if the pid is reused */
};

/* Fails unless the target is running, and may be read. The name must outlive the result. */
struct error *watched_new(const char *name, struct watched **out);
void watched_free(void *object);

/* The target's current process. Safe on any thread. */
struct error *watched_find(struct watched *watched, pid_t *pid);

/* Takes the outcome of a reading, and logs when the target goes down or comes back. */
void watched_note(struct watched *watched, struct error *error);
