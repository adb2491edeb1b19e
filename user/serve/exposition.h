/* The metrics, in Prometheus's text format. They are listed in docs/serve.md. */
#pragma once

#include "serve/watched.h"

struct process_reading {
	const struct watched *target;
	pid_t pid;
	char name[64];
	struct memory_reading memory;
};

/* targets holds struct watched *, and readings struct process_reading. */
void exposition_write(GString *out, const GPtrArray *targets, const GArray *readings,
		      uint64_t reading_age_ns);
