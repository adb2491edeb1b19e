/*
 * Most of a loader's system calls are of no interest. The ptrace thread passes over those by
 * itself, which saves waking the reader twice for each. The reader may still take any stop first.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define STEPPED_TASKS 256

struct stepped_task {
	pid_t tid;
	uint64_t loader_start, loader_end;
	bool is_in_plain_call; /* one that maps no code */
};

struct loader_steps {
	struct stepped_task tasks[STEPPED_TASKS]; /* by tid */
};

/* The task is about to run to its next system call. Calls from outside the range are of interest.
 */
void loader_steps_expect(struct loader_steps *self, pid_t tid, uint64_t start, uint64_t end);
/* Passes over one stop. Returns false if none waits, or if the next one is for the reader. */
bool loader_steps_take(struct loader_steps *self);
