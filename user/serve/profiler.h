/* Answers /debug/pprof/heap with a trace made for that request. One trace runs at a time. */
#pragma once

#include <event2/http.h>

#include "trace/trace.h"

struct profiler;

/* targets holds struct watched *. It and the settings must outlive the profiler. */
struct error *profiler_new(struct event_base *loop, const GPtrArray *targets,
			   const struct trace_settings *settings, struct profiler **out);
/* Ends a trace that is under way. */
void profiler_free(struct profiler *profiler);

void profiler_handle(struct profiler *profiler, struct evhttp_request *request);
