/*
 * Follows a command with ptrace, to meet each new process and each allocator before its first call.
 * If we are killed, the kernel lets them all run on.
 */
#pragma once

#include "engine/bpf/images.h"

struct holder {
	struct tracees *tracees;
	GHashTable *tasks; /* tid to struct tracee * */

	/* What the holder needs from the engine, while a task waits. */
	void (*read_notices)(void *context);
	void (*before_exit)(struct image *image, void *context);
	void *context;
};

/* If the command has another tracer already, it is left to the watcher. */
void holder_seize(struct holder *holder, struct started_command *command);
/* Serves the tasks that are waiting. Returns true if there may be more. */
bool holder_serve(struct holder *holder);
/* Lets every task go. */
void holder_release(struct holder *holder);
