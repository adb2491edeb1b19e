/* Closes the files that no target maps any more: an open one keeps its disk space and its mount. */
#pragma once

#include "engine/engine.h"

/* Starts as zeros. */
struct file_release {
	uint64_t due_ns;
	GQueue recent; /* struct object *: closed, but still parsed; the newest first */
};

void file_release_clear(struct file_release *release);
/* To be called once due_ns has come. Times are those of the trace. */
void file_release_run(struct file_release *release, struct recording *recording,
		      struct engine *engine);
