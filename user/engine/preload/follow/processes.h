/* The command and its descendants: which image each process is in, and how the process ends. */
#pragma once

#include "engine/preload/follow/tracee.h"

struct processes {
	struct tracee_shared shared;
	struct started_command *command;
	int epoll_fd;			 /* readable when a process has ended */
	GHashTable *tracees;		 /* by pid */
	GHashTable *displaced;		 /* dead tracees whose pids have been reused, by pid */
	struct descendants *descendants; /* NULL unless children are followed */
	uint64_t next_inspection_ns;
};

struct error *processes_new(const struct engine_settings *settings, struct processes **out);
void processes_free(struct processes *processes);

static inline struct preload_tracee *processes_find(const struct processes *processes, pid_t pid)
{
	return g_hash_table_lookup(processes->tracees, GINT_TO_POINTER(pid));
}

/* Whether the pid is the command, or a descendant that is to be followed. */
bool processes_include(const struct processes *processes, pid_t pid);

/* These two are preload_tracee_join() and preload_tracee_expect(), for a pid that may be new. */
int processes_join(struct processes *processes, pid_t pid, const struct client_request *request);
void processes_expect(struct processes *processes, pid_t pid, const char *command,
		      unsigned obstacle);
/* Lists a child that cannot be traced, and may already have ended. */
void processes_list_untraced(struct processes *processes, pid_t pid, const char *command,
			     unsigned obstacle);
/* Takes the exit notes out of the session, and counts the messages that targets could not send. */
void processes_take_notes(struct processes *processes, struct trace_session *session);

/* An array of pid_t. Read the pending requests and notes before finishing these processes. */
GArray *processes_find_dead(struct processes *processes);
void processes_finish_dead(struct processes *processes, const GArray *dead);

/* Looks now and then for programs that were started without the library. */
void processes_inspect(struct processes *processes);
bool processes_are_gone(const struct processes *processes);
/* At the end of the trace: lists as untraced every process that has not joined. */
void processes_close(struct processes *processes);
