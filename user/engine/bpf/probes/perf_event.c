#include "engine/bpf/probes/perf_event.h"

#include <sys/syscall.h>

#include "base/cleanup.h"

static const struct perf_event_attr idle_event = { .type = PERF_TYPE_SOFTWARE,
						   .size = sizeof(idle_event),
						   .config = PERF_COUNT_SW_DUMMY,
						   .disabled = true };

int perf_event_open_on(struct perf_event_attr event, pid_t tid)
{
	return (int)syscall(SYS_perf_event_open, &event, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Events that sample each task's own count must stay with their tasks. */
static struct perf_event_attr unswappable(struct perf_event_attr event)
{
	event.inherit = true;
	event.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
	return event;
}

bool perf_events_may_swap(void)
{
	static int answer = -1;

	if (answer < 0) {
		AUTO_CLOSE int fd = perf_event_open_on(unswappable(idle_event), 0);

		answer = fd < 0;
	}
	return answer;
}

struct perf_event_attr perf_event_heritable(struct perf_event_attr event)
{
	event.inherit = true;
	return perf_events_may_swap() ? event : unswappable(event);
}

int perf_event_prevent_swaps(pid_t tid)
{
	return perf_event_open_on(idle_event, tid);
}
