/* Stops every thread of a process for a moment. */
#pragma once

#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

#include "target/process.h"

#define USER_CODE_SEGMENT 0x33

/* Results that make the kernel restart a call. No program ever sees them. */
enum {
	RESTART_IF_ASKED = -512,
	RESTART_ALWAYS = -513,
	RESTART_UNLESS_HANDLED = -514,
	RESTART_WHERE_STOPPED = -516,
};

struct paused_thread {
	pid_t tid;
	int stop; /* as waitid() gives it in si_status; 0 while the thread runs */
	struct user_regs_struct registers;
};

struct pause {
	pid_t pid;
	int memory;	 /* /proc/PID/mem, for reading and writing */
	GArray *threads; /* struct paused_thread */
};

/*
 * Calls `work` on another thread while the process is stopped. An errnum of EAGAIN, also from
 * `work`, says that a later try may succeed.
 */
struct error *pause_process(pid_t pid, int memory,
			    struct error *(*work)(struct pause *pause, void *context),
			    void *context);

/* Fails if the thread is traced already. */
struct error *pause_check_tracer(const struct process_status *status);

/* Waits for the thread's next stop, and reads its registers. False if it ends or takes too long. */
bool paused_thread_await(struct paused_thread *thread);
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
