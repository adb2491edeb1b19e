#include "report/export/formats.h"

#include "eventlog/feed.h"

struct destination {
	const struct view *view;
	FILE *out;
};

static void take_event(struct record_origin origin, const struct payload *payload, void *context)
{
	const struct destination *destination = context;

	record_write(origin, payload, destination->out);
}

static const char *name_caller(stack_id stack, void *context)
{
	const struct destination *destination = context;
	struct view_call call;

	if (!view_resolve(destination->view, stack, &call) || !call.culprit)
		return NULL;
	return call.culprit->frame->name;
}

void eventlog_write(const struct view *view, FILE *out)
{
	struct destination destination = { view, out };
	const struct event_sink sink = { take_event, name_caller, &destination,
					 view->options.dalvik_tags };
	AUTO(event_feed) *feed = event_feed_new(sink);
	g_autoptr(GPtrArray) processes = g_ptr_array_new();

	FOR_EACH(const struct view_process, shown, view->processes)
		g_ptr_array_add(processes, (void *)shown->process);
	event_feed_advance(feed, view->profile, processes);
}
