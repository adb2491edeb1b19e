/*
 * The calls of libc that may reap a child. They tell heaptap how it ended, and set apart the
 * children that were reaped in some other way; see struct conduct.
 */
#pragma once

#include <signal.h>

#include "agent/preload/library.h"

struct reaping {
	struct channel *channel; /* or NULL */
	uint64_t child_faults;
};

struct reaping reaping_begin(void);
/* Returns whether some child has been reaped since the beginning. */
bool reaping_end(struct reaping reaping);
/* The same, given the result of waitpid(), of waitid(), or of system(), which they return. */
pid_t reaping_end_wait(struct reaping reaping, pid_t child, const int *wait_status);
int reaping_end_waitid(struct reaping reaping, int result, const siginfo_t *child);
int reaping_end_shell(struct reaping reaping, int wait_status);

/* Looks for a child that was reaped in none of those calls. */
void reaping_check(void);
