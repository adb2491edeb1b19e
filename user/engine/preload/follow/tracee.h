/* One process of the family, through the images that it runs. */
#pragma once

#include "agent/shared/protocol.h"
#include "engine/preload/channel/reader.h"
#include "engine/preload/exec_audit/audit.h"

/* What all members share. */
struct household {
	const struct engine_settings *settings;
	struct roll *roll;
	struct tick_scale scale;
	bool ticks_give_order;
	uint32_t image_count;
};

struct member {
	struct household *household;
	pid_t pid;
	int pid_fd; /* below 0 if it had gone before we heard of it */
	int wait_status;
	char *expected_command;

	struct image *image; /* its engine_state is the reader, if it is traced */
	uint32_t image_number;
	uint64_t stack_start; /* 0 unless an exec would be news */
	int tripwire;
	bool has_missed_programs;
};

struct member *member_new(struct household *household, pid_t pid, bool may_be_alive);
void member_free(struct member *member);

/* Starts an image for a library that has said hello. Returns its channel's descriptor, or -1. */
int member_welcome(struct member *member, const struct request *hello, const struct image *parent);
/* It is being held just before an exec. */
void member_before_exec(struct member *member);
/* It has become another program, which is to say hello unless there is an obstacle. */
void member_expect(struct member *member, const char *command, unsigned obstacle);

/* Looks for signs that it has started a program, or become one, without libc. */
void member_inspect(struct member *member);
/* The trace is over, and it lives on. */
void member_leave(struct member *member);
void member_bury(struct member *member);
