/* A command that heaptap starts. The child waits before its exec until an engine is ready. */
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

/* Call before changing signal masks or limits, so that the command inherits the original ones. */
struct error *command_start(char **argv, struct started_command *command);
/* Lets the child exec, with these NAME=VALUE strings (or NULL) added to its environment. */
void command_release(struct started_command *command, char *const *environment);
/* Records the status that waitpid gave for a child, if that child is the command. */
void command_note_status(struct started_command *command, pid_t pid, int wait_status);
/* The same, and detaches from a task that is in a ptrace stop. */
void command_dismiss(struct started_command *command, pid_t tid, int wait_status);
/* Reaps the command after the trace, and detaches from any remaining ptrace tracees meanwhile. */
void command_reap(struct started_command *command, bool may_wait);
/* Once the command has ended: why its exec failed, or NULL. */
struct error *command_exec_error(const struct started_command *command);
/* Kills the child if it was never released. */
void command_close(struct started_command *command);
