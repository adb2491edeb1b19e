/* The processes that the engine follows. */
#pragma once

#include "engine/bpf/maps/slots.h"
#include "engine/bpf/probes/attachment.h"
#include "engine/engine.h"

struct tracee {
	pid_t pid;
	pid_t parent_pid;    /* at its birth, if we heard of that */
	struct image *image; /* NULL for a vfork child, and for the command before its exec */
	/* The last image's root, or else the parent's: the process may be gone before we ask. */
	struct target_root *last_root;
	struct attachment attachment;
	bool is_held;	/* the image stopped at its start, and its loader waits at each library */
	bool is_listed; /* found in /proc, with no task event for its birth */
	int pidfd;
	int code_lock;	      /* keeps other heaptaps from changing its code; or -1 */
	uint64_t found_ns;    /* when the pidfd was opened */
	uint64_t bound_ns;    /* when we bound the process to a slot; 0 if it must claim one */
	uint64_t hostless_ns; /* when the last host thread exited, if we heard of that late */
	uint64_t recent_turnover;
	GList link; /* in newest_first */
};

struct tracees {
	const struct engine_settings *settings;
	struct probes *probes;
	struct gates *gates; /* NULL without --inject */
	struct slots *slots;
	const struct programs *programs;
	GHashTable *by_pid;
	GQueue newest_first; /* by when their events were last opened */
	GPtrArray *ended;    /* struct image * whose last records may still be in the ring */
	GQueue dying;	     /* the tids of last threads that wait for their memory to be read */
	int deaths;	     /* an epoll of the pidfds */
	unsigned new_tasks;  /* since the events were last renewed */
};

void tracees_init(struct tracees *tracees, const struct engine_settings *settings,
		  struct probes *probes, struct slots *slots, const struct programs *programs);
/* Takes the probes off every process, the busiest first. */
void tracees_release(struct tracees *tracees);
void tracees_clear(struct tracees *tracees);
struct tracee *tracees_find(const struct tracees *tracees, pid_t pid);

struct tracee *tracee_new(struct tracees *tracees, pid_t pid);
bool tracee_is_dead(const struct tracee *tracee);
void tracee_take_root(struct tracee *tracee, const struct tracee *from);
/* The oldest first. */
void tracees_each_attachment(struct tracees *tracees, void (*visit)(struct attachment *attachment));
/* Takes all probes off one process, also those that it has inherited. */
void tracee_drop_probes(struct tracees *tracees, struct tracee *tracee);
/* At that time of the trace. */
void tracee_end_image(struct tracees *tracees, struct tracee *tracee, enum ending ending,
		      uint64_t time_ns);
void tracee_remove(struct tracees *tracees, struct tracee *tracee);

/* The pid_t of each tracee that has ended. Its task events may still be unread. */
GArray *tracees_deaths(const struct tracees *tracees);
void tracees_remove_dead(struct tracees *tracees, const GArray *pids);
/* A new process got this pid at that time, so a tracee that had the pid before has ended. */
void tracees_note_birth(struct tracees *tracees, pid_t pid, uint64_t time_ns);

/* Whether two processes have one address space. `guess` answers if the kernel will not. */
bool shares_memory(pid_t one, pid_t other, bool guess);
