/* The command and its descendants: which image each process is in, and how it ends. */
#pragma once

#include "agent/shared/protocol.h"
#include "engine/engine.h"

struct processes;

struct error *processes_new(const struct engine_settings *settings, struct processes **out);
void processes_free(struct processes *processes);
/* Readable when a process has ended. */
int processes_fd(const struct processes *processes);

bool processes_follow_children(const struct processes *processes);
/* Whether the process is one that we should follow. */
bool processes_include(const struct processes *processes, pid_t pid);

/* Starts an image for a library that has said hello. Returns its channel's descriptor, or -1. */
int processes_join(struct processes *processes, pid_t pid, const struct client_request *request);
/* The process is being held just before an exec. */
void processes_before_exec(struct processes *processes, pid_t pid);
bool processes_is_being_read(const struct processes *processes, pid_t pid);
/* The process has become another program, which is to say hello unless there is an obstacle. */
void processes_expect(struct processes *processes, pid_t pid, const char *command,
		      unsigned obstacle);
/* The same for a child that may have come and gone. */
void processes_list_untraced(struct processes *processes, pid_t pid, const char *command,
			     unsigned obstacle);
void processes_take_note(struct processes *processes, union exit_note note);

/* An array of pid_t. Let all that they said be heard before they are buried. */
GArray *processes_find_dead(struct processes *processes);
void processes_finish_dead(struct processes *processes, const GArray *dead);

/* Looks now and then for descendants that we were not told of. */
void processes_inspect(struct processes *processes);
/* Counts as losses the programs that may have run unheard so far. */
void processes_audit(struct processes *processes);
bool processes_are_gone(const struct processes *processes);
/* Lists as untraced those that have yet to say hello. */
void processes_close(struct processes *processes);
