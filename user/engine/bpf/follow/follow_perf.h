/* Follows processes by perf's task events, without ever stopping a process. */
#pragma once

#include "engine/bpf/follow/images.h"
#include "engine/bpf/follow/task_events.h"

struct perf_follower {
	struct tracees *tracees;
	struct task_event_reader *reader;
	GHashTable *unborn;	 /* from a forking thread's tid to its child's pid */
	uint64_t listed_ns;	 /* when the attach last looked for descendants */
	uint64_t changes;	 /* the probes' count of forks and execs, at the last reading */
	uint64_t doubt_until_ns; /* a fork or exec until then may have lost its task event
				  */
	bool may_have_missed;	 /* a fork or an exec */
};

struct error *perf_follower_init(struct perf_follower *self, struct tracees *tracees,
				 const struct programs *programs);
void perf_follower_clear(struct perf_follower *self);

/* Joins a running process and, if children are followed, all its descendants. */
struct error *perf_follower_attach(struct perf_follower *self, pid_t root);
/* Acts on all the task events so far. */
void perf_follower_read(struct perf_follower *self);
