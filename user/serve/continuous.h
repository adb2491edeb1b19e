/* With --inject: one target's trace, which runs all the time and starts again with the target. */
#pragma once

#include "serve/profile_request.h"
#include "trace/trace.h"

struct continuous;

/* Returns once the sampling has begun, or has been refused. settings must outlive the result. */
struct error *continuous_start(struct watched *target, const struct trace_settings *settings,
			       int end_fd, struct continuous **out);
void continuous_handle(struct continuous *continuous, const struct profile_request *order);
/* Sends the answers that are ready, and updates the target's counts. Call it when end_fd is
 * readable. Takes NULL. */
void continuous_collect(struct continuous *continuous);
/* Restores the target's code. */
void continuous_free(struct continuous *continuous);
