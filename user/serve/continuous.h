/* With --inject: one target's trace, which runs all the time and starts again with the target. */
#pragma once

#include "serve/profile_request.h"
#include "trace/trace.h"

struct continuous;

/* Returns once the sampling has begun, or has been refused. settings must outlive the result. */
struct error *continuous_start(struct watched *target, const struct trace_settings *settings,
			       int end_fd, struct continuous **out);
void continuous_handle(struct continuous *self, const struct profile_request *asked);
/* When end_fd is readable: sends the answers that are ready, and updates the counts. Takes NULL. */
void continuous_collect(struct continuous *self);
/* Restores the target's code. */
void continuous_free(struct continuous *self);
