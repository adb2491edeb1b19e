/* Task events: forks, execs, exits and new code, in the order in which they happened. */
#pragma once

#include "engine/bpf/maps/programs.h"
#include "target/maps.h"

enum task_event_kind {
	TASK_FORK,  /* of a thread, too: then pid is parent_pid */
	TASK_BIRTH, /* follows a process's TASK_FORK, from the thread that has forked */
	TASK_CLAIM, /* of a spare slot */
	TASK_EXEC,  /* has begun, and cannot fail any more */
	TASK_EXIT,  /* of a thread; or its exec of a setuid program, which ends its perf events */
	TASK_CODE,
	TASK_DYING,	    /* the last thread of a process waits for the reader */
	TASK_SEIZE_REQUEST, /* a probe waits for the ptrace thread */
	TASK_LOST,
};

struct task_event {
	enum task_event_kind kind;
	uint64_t time_ns; /* as clock_now_ns() has it */
	pid_t pid;
	pid_t tid;
	pid_t parent_pid;
	pid_t parent_tid;
	struct probe_message probe; /* for a birth, a claim or a seize request */
	char name[16];		    /* of the program, for an exec */
	struct mapping mapping;
};

struct task_event_reader;

enum task_events_kind {
	READ_TASK_EVENTS,
	READ_SEIZE_REQUESTS, /* with forks and exits, which wake nobody */
};

struct error *task_events_open(const struct programs *programs, enum task_events_kind kind,
			       struct task_event_reader **out);
void task_events_close(struct task_event_reader *reader);

/* Readable when there are task events. */
int task_events_fd(const struct task_event_reader *reader);
/* Visits the events from before this call. Returns whether later events are waiting. */
bool task_events_read(struct task_event_reader *reader,
		      void (*visit)(const struct task_event *event, void *context), void *context);

/* What must be taken off our clock to get the kernel's, inside a time namespace. */
int64_t kernel_clock_offset_ns(void);
