/*
 * Keeps probes on one process. An event that is open on a thread probes all its siblings too, but
 * only while that thread lives, so it is opened on others as threads end. What these carriers fork
 * has copies of their events, and so has probes from its first instruction.
 */
#pragma once

#include "engine/bpf/probes/probes.h"

struct cover {
	pid_t pid;
	unsigned wanted_threads;
	bool is_heritable;
	GPtrArray *events;     /* struct probe_event * */
	GPtrArray *carriers;   /* the threads that they are open on */
	struct carrier *front; /* one of them once more, or NULL */
	/* From the tid of a thread that passes on copies to the carrier that they stem from. */
	GHashTable *heirs;
};

void cover_init(struct cover *cover, pid_t pid, unsigned wanted_threads, bool is_heritable);
void cover_clear(struct cover *cover);

/* Returns whether it is new. It is opened by the next cover_refresh(). */
bool cover_add(struct cover *cover, struct probe_event *event);
/* Adds those that a child can inherit. */
void cover_add_all(struct cover *child, const struct cover *parent);
/* One more carrier, for a thread that creates tasks. */
void cover_enlist(struct cover *cover, pid_t tid);
/* errnum is ESRCH if no thread is left. */
struct error *cover_refresh(struct cover *cover);
/* An exec leaves one thread, under the id of the process. */
void cover_after_exec(struct cover *cover);
/* Moves what is open on a thread to another. Sets *has_lapsed if no carrier was alive between. */
struct error *cover_relieve(struct cover *cover, pid_t tid, bool *has_lapsed);
/* An array of the pid_t of the carriers that have exited. */
GArray *cover_dead_carriers(const struct cover *cover);

/* Times are as clock_now_ns() has them. */

/* For the child that a thread forked at that time. Returns whether it surely has copies. */
bool cover_inherit(struct cover *child, const struct cover *parent, pid_t tid, uint64_t time_ns);
/* A new thread that has copies becomes a carrier if one is wanted, and else an heir. */
void cover_add_thread(struct cover *cover, pid_t tid, pid_t creator, uint64_t time_ns);
/* For when their exits may have gone unheard. */
void cover_forget_heirs(struct cover *cover);
/* Whether a thread that had the events at that time has not yet been relieved. */
bool cover_dates_from(const struct cover *cover, uint64_t time_ns);
/* Whether a task that the thread created at that time may take the thread's copies with it. */
bool cover_was_at_risk(const struct cover *cover, pid_t tid, uint64_t time_ns);
/* Whether a thread that had events of its own at that time is still running. */
bool cover_has_held_since(const struct cover *cover, uint64_t time_ns);

/* Opens the events once more, which makes this process the first that a trap finds. */
void cover_move_to_front(struct cover *cover);
/* Opens the events anew. The old ones and their copies last until cover_retire(). */
void cover_renew(struct cover *cover);
void cover_retire(struct cover *cover);
