/* One process of the family, through the images that it runs. */
#pragma once

#include "agent/shared/protocol.h"
#include "engine/preload/channel/reader.h"
#include "engine/preload/exec_audit/audit.h"

/* What all members share. */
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
	int pid_fd; /* below 0 if it had gone before we heard of it */
	int wait_status;
	char *expected_command;

	struct image *image; /* its engine_state is the reader, if it is traced */
	uint32_t image_number;
	uint64_t stack_start; /* 0 unless an exec would be news */
	int exec_detector;
	bool has_missed_programs;
};

struct preload_tracee *preload_tracee_new(struct tracee_shared *shared, pid_t pid,
					  bool may_be_alive);
void preload_tracee_free(struct preload_tracee *tracee);

/* Starts an image for a library that has said hello. Returns its channel's descriptor, or -1. */
int preload_tracee_join(struct preload_tracee *tracee, const struct client_request *request,
			const struct image *parent);
/* It is being held just before an exec. */
void preload_tracee_before_exec(struct preload_tracee *tracee);
/* It has become another program, which is to say hello unless there is an obstacle. */
void preload_tracee_expect(struct preload_tracee *tracee, const char *command, unsigned obstacle);

/* Looks for signs that it has started a program, or become one, without libc. */
void preload_tracee_inspect(struct preload_tracee *tracee);
/* The trace is over, and it lives on. */
void preload_tracee_leave(struct preload_tracee *tracee);
void preload_tracee_finish(struct preload_tracee *tracee);
