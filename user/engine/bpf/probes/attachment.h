/*
 * Keeps probes on one process. A perf event that is open on one thread, a "host", probes the whole
 * process, but only while the host lives, so other threads become hosts as hosts end. A task that a
 * host creates inherits copies of the events, and so has probes from its first instruction.
 */
#pragma once

#include "engine/bpf/probes/probes.h"

struct attachment {
	pid_t pid;
	unsigned wanted_threads;
	bool is_heritable;
	/* The process was stopped with one thread after the last event was added. */
	bool copies_are_complete;
	GPtrArray *events;	   /* struct probe_event * */
	GPtrArray *hosts;	   /* struct host_thread * */
	struct host_thread *front; /* a second opening, for the search order; or NULL */
	/* From the tid of a thread that has only copies, to the host that has the originals. */
	GHashTable *inheritors;
};

void attachment_init(struct attachment *self, pid_t pid, unsigned wanted_threads,
		     bool is_heritable);
void attachment_clear(struct attachment *self);

/* Returns whether the event is new. The next attachment_refresh() opens it. */
bool attachment_add(struct attachment *self, struct probe_event *event);
/* Adds the events that a child can inherit. */
void attachment_add_all(struct attachment *child, const struct attachment *parent);
/* One more host, for a thread that creates tasks. */
void attachment_add_host(struct attachment *self, pid_t tid);
/* errnum is ESRCH if no thread is left. */
struct error *attachment_refresh(struct attachment *self);
/* An exec leaves one thread, under the id of the process. */
void attachment_after_exec(struct attachment *self);
/* Replaces a host that has exited. Sets *has_lapsed if no other host lived meanwhile. */
struct error *attachment_replace_host(struct attachment *self, pid_t tid, bool *has_lapsed);
/* Whether a live thread has copies of every heritable event, and so probes the process. */
bool attachment_has_complete_inheritor(const struct attachment *self);
/* An array of the pid_t of the hosts that have exited. */
GArray *attachment_dead_hosts(const struct attachment *self);

/* Times are as clock_now_ns() has them. */

/* For the child that a thread forked at that time. Returns whether the child surely has copies. */
bool attachment_inherit(struct attachment *child, const struct attachment *parent, pid_t tid,
			uint64_t time_ns);
/* A new thread that has copies becomes a host if one is wanted, and else an inheritor. */
void attachment_add_thread(struct attachment *self, pid_t tid, pid_t creator, uint64_t time_ns);
/* For when the task events of their exits may have been lost. */
void attachment_forget_inheritors(struct attachment *self);
/* Whether any host, alive or not yet replaced, had the events at that time. */
bool attachment_has_host_from(const struct attachment *self, uint64_t time_ns);
/* Whether a task that the thread created at that time may take the thread's copies with it. */
bool attachment_was_at_risk(const struct attachment *self, pid_t tid, uint64_t time_ns);
/* Whether a thread that had events of its own at that time is still running. */
bool attachment_has_live_host_from(const struct attachment *self, uint64_t time_ns);

/* Opens the events once more, which makes this process the first that a trap finds. */
void attachment_move_to_front(struct attachment *self);
/* Opens the events anew. The old events and their copies last until attachment_close_old(). */
void attachment_renew(struct attachment *self);
void attachment_close_old(struct attachment *self);
