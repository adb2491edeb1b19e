/*
 * Targets wake heaptap through a futex, which cannot be polled. A thread waits on the futex and
 * signals a descriptor. The same thread sends the heartbeat, so that a second is not needed.
 */
#pragma once

#include "base/error.h"
#include "engine/preload/follow/heartbeat.h"

struct wakeup {
	int fd; /* readable once a target has asked for attention */
	struct heartbeat heartbeat;
	_Atomic bool is_stopping;
	GThread *thread;
};

struct error *wakeup_start(struct wakeup *wakeup, struct trace_session *session);
/* Ends the thread, if there is one, and with it the heartbeat. The caller closes the descriptor. */
void wakeup_stop(struct wakeup *wakeup);
/* Call before going idle. True if a target has asked meanwhile: look for work once more. */
bool wakeup_reset(struct wakeup *wakeup);
