/* Follows processes by the kernel's notices, without ever stopping them. */
#pragma once

#include "engine/bpf/follow/images.h"
#include "engine/bpf/follow/task_events.h"

struct watcher {
	struct tracees *tracees;
	struct sideband *sideband;
	GHashTable *unborn; /* the tid of a thread that is forking, to its child's pid */
	uint64_t listed_ns; /* when the attach last looked for descendants */
	uint64_t changes; /* the forks and execs that the probes had counted at the last reading */
	uint64_t doubt_until_ns; /* those that they count until then may have lost their notices */
	bool may_have_missed;	 /* a fork or an exec */
};

struct error *watcher_init(struct watcher *watcher, struct tracees *tracees,
			   const struct programs *programs);
void watcher_clear(struct watcher *watcher);

/* Joins a running process and, if children are followed, all its descendants. */
struct error *watcher_attach(struct watcher *watcher, pid_t root);
/* Acts on all the notices so far. */
void watcher_read(struct watcher *watcher);
