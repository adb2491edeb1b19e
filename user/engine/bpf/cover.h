/*
 * Keeps probes on one process. An event that is open on a thread probes all its siblings too, but
 * only while that thread lives, so it is opened on others as threads end.
 */
#pragma once

#include "engine/bpf/probes.h"

struct cover {
	pid_t pid;
	unsigned wanted_threads;
	GPtrArray *events;   /* struct probe_event * */
	GPtrArray *carriers; /* the threads that they are open on */
	GHashTable *leaving; /* tids that are known to be on their way out */
};

void cover_init(struct cover *cover, pid_t pid, unsigned wanted_threads);
void cover_clear(struct cover *cover);

/* Returns whether it is new. It is opened by the next cover_refresh(). */
bool cover_add(struct cover *cover, struct probe_event *event);
/* errnum is ESRCH if no thread is left. */
struct error *cover_refresh(struct cover *cover);
/* An exec leaves one thread, under the id of the process. */
void cover_after_exec(struct cover *cover);
/* Moves what is open on a thread to another. Sets *has_lapsed if no carrier was alive between. */
struct error *cover_relieve(struct cover *cover, pid_t tid, bool *has_lapsed);
/* An array of the pid_t of the carriers that have exited. */
GArray *cover_dead_carriers(const struct cover *cover);
/* Closes every event, and forgets them. */
void cover_empty(struct cover *cover);
