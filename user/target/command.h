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
/* Once it has ended: why its exec failed, or NULL. */
struct error *command_exec_error(const struct started_command *command);
/* Ends it if it was never released. */
void command_close(struct started_command *command);
