/* Shows the targets whether heaptap is working, stalled or gone, so that none waits in vain. */
#pragma once

#include "agent/shared/protocol.h"

struct heartbeat {
	struct trace_session *session;
	_Atomic uint64_t last_turn_ns; /* set by the main loop */
	struct robust_list_head owned;
	struct robust_list entry;
};

/* The targets stop recording when the calling thread ends, even by SIGKILL. */
void heartbeat_start(struct heartbeat *heartbeat);
/* Does nothing while the main loop is blocked. */
void heartbeat_send(struct heartbeat *heartbeat);
