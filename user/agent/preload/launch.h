/*
 * Hands the library to a program that is about to be started. This may run in a vfork's child, so
 * it changes nothing in memory beyond its own stack.
 */
#pragma once

#include <alloca.h>
#include <fcntl.h>
#include <limits.h>

#include "agent/preload/environment.h"

/* Above the descriptors that programs choose by number. */
#define FIRST_LENT_DESCRIPTOR 900

struct launched_program {
	int folder;
	const char *path; /* NULL if it was not found */
	char *const *arguments;
	char *const *environment;
};

/* A program about to be started. */
struct launch {
	struct client_request request;
	int socket;			       /* or -1 if heaptap has not been told */
	int lent_fd;			       /* or -1 */
	char library_path[LIBRARY_PATH_BYTES]; /* empty unless the program is to be traced */
};

enum launch_way {
	LAUNCH_EXEC,
	LAUNCH_SPAWN,
	LAUNCH_SPAWN_CLOSING, /* the file actions may change the folder, or close every descriptor
			       */
	LAUNCH_SHELL,
};

void launch_begin(struct launch *launch, enum launch_way way,
		  const struct launched_program *program);
/* Call launch_tell() once, and launch_end() when the program has started or failed to. */
void launch_tell(struct launch *launch, enum request_kind outcome, pid_t child);
void launch_end(const struct launch *launch);

/* The environment to pass, on the caller's stack. */
#define LAUNCH_ENVIRONMENT(launch, environment)                                             \
	(*(launch).library_path ? environment_extend(environment, (launch).library_path,    \
						     alloca(environment_room(environment))) \
				: (environment))

/* program_find() along the process's own PATH. */
const char *launch_search(const char *name, char *buffer);

/* In spawn.c: hooks pidfd_spawn(), which not every glibc has. */
void spawn_start(void);
