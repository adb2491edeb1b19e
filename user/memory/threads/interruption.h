/* A ptrace stop makes epoll_wait() and its kin fail with EINTR, although no signal came. */
#pragma once

#include <sys/user.h>

#include "memory/threads/sample.h"

/* Results that make the kernel restart a call. The kernel's headers keep them private. */
enum {
	RESTART_IF_ASKED = -512,
	RESTART_ALWAYS = -513,
	RESTART_UNLESS_HANDLED = -514,
	RESTART_WHERE_STOPPED = -516,
};

/*
 * Changes a stopped thread's registers so that such a call starts again, and returns whether it
 * did. `call` is where the thread was blocked just before the stop, or NULL; only arm64 needs it.
 */
bool interruption_undo(const struct blocked_thread *call, struct user_regs_struct *registers);
