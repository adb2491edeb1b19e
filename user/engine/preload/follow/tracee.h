/* One followed process, through the images that it runs. */
#pragma once

#include "agent/shared/protocol.h"
#include "engine/preload/channel/reader.h"
#include "engine/preload/exec_audit/audit.h"

/* What all tracees share. */
struct tracee_shared {
	const struct engine_settings *settings;
	struct exec_audit *audit;
	struct tick_scale scale;
	bool ticks_give_order;
	uint32_t image_count;
};

struct preload_tracee {
	struct tracee_shared *shared;
	pid_t pid;
	int pid_fd; /* below 0 if the process had already gone */
	int wait_status;
	char *expected_command; /* after an exec, until the new program joins */

	struct image *image; /* engine_state is the reader, or NULL if the image is untraced */
	uint32_t image_number;
	uint64_t stack_start; /* changes with an exec; 0 once an exec has been announced */
	int exec_detector;
	bool has_missed_programs;
};

struct preload_tracee *preload_tracee_new(struct tracee_shared *shared, pid_t pid,
					  bool may_be_alive);
void preload_tracee_free(struct preload_tracee *tracee);

/* Starts an image for a library that has connected. Returns the channel's descriptor, or -1. */
int preload_tracee_join(struct preload_tracee *tracee, const struct client_request *request,
			const struct image *parent);
/* The process waits just before an exec. Takes NULL. */
void preload_tracee_before_exec(struct preload_tracee *tracee);
/* The process has become another program, which will join unless there is an obstacle. */
void preload_tracee_expect(struct preload_tracee *tracee, const char *command, unsigned obstacle);

/* Looks for signs that the process has started a program, or become one, without libc. */
void preload_tracee_inspect(struct preload_tracee *tracee);
/* The trace is over, and the process lives on. */
void preload_tracee_leave(struct preload_tracee *tracee);
void preload_tracee_finish(struct preload_tracee *tracee);
