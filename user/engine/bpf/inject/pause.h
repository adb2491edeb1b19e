/* Stops every thread of a process for a moment. */
#pragma once

#include "memory/threads/interruption.h"
#include "target/process.h"

struct paused_thread {
	pid_t tid;
	int stop; /* as waitid() gives it in si_status; 0 while the thread runs */
	bool is_asked_to_stop;
	struct blocked_thread call; /* just before the stop; on arm64 only */
	struct user_regs_struct registers;
};

struct pause {
	pid_t pid;
	int memory;	 /* /proc/PID/mem, for reading and writing */
	GArray *threads; /* struct paused_thread */
	uint64_t start_ns;
};

enum pause_scope {
	PAUSE_ALL_THREADS,
	PAUSE_ONE_THREAD,
};

/*
 * Calls `work` on another thread while the process is stopped. An errnum of EAGAIN, also from
 * `work`, says that a later try may succeed.
 */
struct error *pause_process(pid_t pid, int memory, enum pause_scope scope,
			    struct error *(*work)(struct pause *pause, void *context),
			    void *context);

/* Fails if the thread is traced already. */
struct error *pause_check_tracer(const struct process_status *status);

/* Runs the thread to its next stop at a system call. False if anything else stops it. */
bool paused_thread_step(struct paused_thread *thread, int request);
bool paused_thread_set_registers(struct paused_thread *thread,
				 const struct user_regs_struct *registers);
/* Whether our request stopped the thread, rather than a signal. */
bool paused_thread_is_interrupted(const struct paused_thread *thread);

struct code_range {
	uint64_t start;
	uint64_t end;
};

/* Whether a thread stands in one of the ranges, or will return there from a signal handler. */
bool pause_finds_thread_in(const struct pause *pause, const GArray *mappings, const GArray *ranges);

/* For tests: with HEAPTAP_KILL_AT_STEP=N, heaptap kills itself at the Nth call. */
void injection_step(void);
