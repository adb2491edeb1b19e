/* Follows processes by the kernel's task events, without ever stopping them. */
#pragma once

#include "engine/bpf/follow/images.h"
#include "engine/bpf/follow/task_events.h"

struct perf_follower {
	struct tracees *tracees;
	struct task_event_reader *reader;
	GHashTable *unborn; /* the tid of a thread that is forking, to its child's pid */
	uint64_t listed_ns; /* when the attach last looked for descendants */
	uint64_t changes; /* the forks and execs that the probes had counted at the last reading */
	uint64_t doubt_until_ns; /* those that they count until then may have lost their task events
				  */
	bool may_have_missed;	 /* a fork or an exec */
};

struct error *perf_follower_init(struct perf_follower *follower, struct tracees *tracees,
				 const struct programs *programs);
void perf_follower_clear(struct perf_follower *follower);

/* Joins a running process and, if children are followed, all its descendants. */
struct error *perf_follower_attach(struct perf_follower *follower, pid_t root);
/* Acts on all the task events so far. */
void perf_follower_read(struct perf_follower *follower);
