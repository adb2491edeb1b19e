/*
 * Holds each of a command's processes at its birth, through its loader's work and at its exit, to
 * meet each allocator before its first call. In between it has no tracer, since the kernel would
 * then interrupt its calls even for the signals that it ignores. If we are killed, all run on.
 */
#pragma once

#include "engine/bpf/follow/images.h"
#include "engine/bpf/follow/ptrace_thread.h"

struct ptrace_follower {
	struct tracees *tracees;
	struct ptrace_thread *tracer;
	GQueue exiting; /* tids that stay in their exit stop for a long last reading */

	/* What the ptrace follower needs from the engine, while a task waits. */
	void (*read_task_events)(void *context);
	void (*before_exit)(struct image *image, void *context);
	void *context;
};

/* If the command has another tracer already, it is left to the perf follower. */
struct error *ptrace_follower_start(struct ptrace_follower *follower,
				    struct started_command *command);
/* Serves the tasks that are waiting. Returns true if there may be more. */
bool ptrace_follower_serve(struct ptrace_follower *follower);
/* Lets every task go. */
void ptrace_follower_release(struct ptrace_follower *follower);
