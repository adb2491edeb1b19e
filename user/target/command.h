/* A command that we start. It is forked first and held, so that an engine can get ready for it. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* The exit statuses that env and timeout use for the same cases. */
enum {
	STATUS_HEAPTAP_FAILED = 125,
	STATUS_CANNOT_RUN = 126,
	STATUS_NOT_FOUND = 127
};

#define SYSCALL_STOP (SIGTRAP | 0x80)

/* The signal that a task in a ptrace stop was about to get, or 0. */
int stop_pending_signal(int wait_status);

struct started_command {
	char **argv;
	pid_t pid;
	int channel; /* a socket that the child's exec closes */
	bool is_released;
	bool has_ended;
	int wait_status;
};

/* Call it before changing signal masks or limits: the command gets those that we were given. */
struct error *command_start(char **argv, struct started_command *command);
/* Lets it exec, with these NAME=VALUE strings, which may be NULL, added to its environment. */
void command_release(struct started_command *command, char *const *environment);
/* Whoever reaps a child passes on what waitpid gave. */
void command_note_status(struct started_command *command, pid_t pid, int wait_status);
/* The same, and a task that has stopped for us as its tracer is let go. */
void command_dismiss(struct started_command *command, pid_t tid, int wait_status);
/* Reaps it, once the trace is over. Tasks that are still our tracees are let go meanwhile. */
void command_reap(struct started_command *command, bool may_wait);
/* Once it has ended: why its exec failed, or NULL. */
struct error *command_exec_error(const struct started_command *command);
/* Ends it if it was never released. */
void command_close(struct started_command *command);
