/*
 * Holds each of a command's processes at its birth, through its loader's work and at its exit, to
 * meet each allocator before its first call. In between it has no tracer, since the kernel would
 * then interrupt its calls even for the signals that it ignores. If we are killed, all run on.
 */
#pragma once

#include "engine/bpf/follow/images.h"
#include "engine/bpf/follow/ptrace_thread.h"

struct holder {
	struct tracees *tracees;
	struct catcher *catcher;
	GQueue exiting; /* tids that stay in their exit stop for a long last reading */

	/* What the holder needs from the engine, while a task waits. */
	void (*read_notices)(void *context);
	void (*before_exit)(struct image *image, void *context);
	void *context;
};

/* If the command has another tracer already, it is left to the watcher. */
struct error *holder_start(struct holder *holder, struct started_command *command);
/* Serves the tasks that are waiting. Returns true if there may be more. */
bool holder_serve(struct holder *holder);
/* Lets every task go. */
void holder_release(struct holder *holder);
