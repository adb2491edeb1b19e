/*
 * Keeps the ptrace thread and the reader off the CPU of a probe that waits for them. Many kernels
 * do not preempt a probe, and do not move a thread that is queued behind one.
 *
 * The ptrace thread and a standby thread are pinned to two CPUs, with real-time priority. When a
 * probe waits on the ptrace thread's CPU, the standby thread makes the two change places.
 */
#pragma once

#include <sched.h>

#include "engine/bpf/maps/programs.h"

struct cpu_choice {
	const struct programs *programs;
	pid_t reader, ptrace_thread;
	cpu_set_t allowed;
	uint32_t denied_cpu; /* to the reader, or NO_CPU */
	struct ring_buffer *standby_calls;
	int stop_fd;
	GThread *standby;
};

/* The reader calls this, and the ptrace thread calls the rest. */
void cpu_choice_init(struct cpu_choice *self, const struct programs *programs);
void cpu_choice_start(struct cpu_choice *self);
void cpu_choice_stop(struct cpu_choice *self);

/* A probe waits for the reader on that CPU. */
void cpu_choice_move_reader(struct cpu_choice *self, uint32_t cpu);
/* Gives the CPU back once the wait is over. Returns the milliseconds until the next try, or -1. */
int cpu_choice_free_reader(struct cpu_choice *self);
