#include "engine/preload/follow/wakeup.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "base/clock.h"

#define HEARTBEAT_NS (200 * NS_PER_MS)

static void *forward_wakeups(void *context)
{
	struct wakeup *wakeup = context;
	struct trace_session *session = wakeup->heartbeat.session;

	heartbeat_start(&wakeup->heartbeat);
	futex_wake(&session->owner);
	for (uint32_t forwarded = 0; !wakeup->is_stopping;) {
		futex_wait(&session->wakeups, forwarded, HEARTBEAT_NS);
		heartbeat_send(&wakeup->heartbeat);
		if (session->wakeups != forwarded) {
			forwarded = session->wakeups;
			eventfd_write(wakeup->fd, 1);
		}
	}
	return NULL;
}

struct error *wakeup_start(struct wakeup *wakeup, struct trace_session *session)
{
	wakeup->heartbeat.session = session;
	wakeup->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (wakeup->fd < 0)
		return error_errno(errno, "cannot make an event descriptor");
	wakeup->thread = g_thread_try_new("wakeup", forward_wakeups, wakeup, NULL);
	if (!wakeup->thread)
		return error_hint(error_new("cannot start a thread"), "raise ulimit -u");
	while (!session->owner)
		futex_wait(&session->owner, 0, HEARTBEAT_NS);
	return NULL;
}

void wakeup_stop(struct wakeup *wakeup)
{
	if (!wakeup->thread)
		return;
	wakeup->is_stopping = true;
	wakeup->heartbeat.session->wakeups++;
	futex_wake(&wakeup->heartbeat.session->wakeups);
	g_thread_join(g_steal_pointer(&wakeup->thread));
}

bool wakeup_reset(struct wakeup *wakeup)
{
	eventfd_read(wakeup->fd, &(eventfd_t){ 0 });
	return atomic_exchange(&wakeup->heartbeat.session->is_awake, false);
}
