/*
 * Answers a request for a profile with a trace made for it. One such trace runs at a time. With
 * --inject, requests go to their target's continuous trace instead.
 */
#pragma once

#include <event2/http.h>

#include "trace/trace.h"

struct profiler;

/* targets holds struct watched *. targets and settings must outlive the profiler. */
struct profiler *profiler_new(const GPtrArray *targets, const struct trace_settings *settings,
			      int end_fd);
/* With --inject, fails unless every target can be sampled. */
struct error *profiler_start(struct profiler *profiler);
/* Answers the requests whose job has ended. Call it when end_fd, an eventfd, is readable. */
void profiler_collect(struct profiler *profiler);
/* Ends a trace that is under way. */
void profiler_free(struct profiler *profiler);

/* The client may trace only the processes of that owner, unless it is ANY_OWNER. */
void profiler_handle(struct profiler *profiler, struct evhttp_request *request, uid_t owner);
