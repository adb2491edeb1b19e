/*
 * Stops each of a command's processes at its birth, through its loader's work and at its exit, so
 * that an allocator has probes before its first call. In between the process has no tracer, since
 * even an ignored signal interrupts a tracee's calls. If we are killed, every process runs on.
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

/* If the command has another tracer already, only the perf follower follows it. */
struct error *ptrace_follower_start(struct ptrace_follower *self, struct started_command *command);
/* Serves the tasks that are waiting. Returns true if there may be more. */
bool ptrace_follower_serve(struct ptrace_follower *self);
/* Lets every task go. */
void ptrace_follower_release(struct ptrace_follower *self);
