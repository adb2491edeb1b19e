/*
 * Hooks the calls of libc that may reap a child. The hooks tell heaptap how the child ended, and
 * reveal children that were reaped without libc; see struct libc_usage.
 */
#pragma once

#include <signal.h>

#include "agent/preload/library.h"

struct wait_call {
	struct channel *channel; /* or NULL */
	uint64_t child_faults;
};

struct wait_call wait_call_begin(void);
/* Returns whether some child has been reaped since wait_call_begin(). */
bool wait_call_end(struct wait_call wait_call);
/* The same, given the result of waitpid(), of waitid(), or of system(), which they return. */
pid_t wait_call_end_wait(struct wait_call wait_call, pid_t child, const int *wait_status);
int wait_call_end_waitid(struct wait_call wait_call, int result, const siginfo_t *child);
int wait_call_end_shell(struct wait_call wait_call, int wait_status);
