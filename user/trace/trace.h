/* The one loop behind run, attach, top and serve. One thread at a time may call it. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "profile/profile.h"
#include "target/command.h"

enum engine_choice {
	CHOOSE_BPF,
	CHOOSE_PRELOAD,
	CHOOSE_EITHER, /* BPF if we may use it */
};

enum stack_mode {
	STACKS_ALL,
	STACKS_NONE,
};

#define NO_OVERHEAD_LIMIT 0
/* The most that a thread loses beyond the overhead limit before heaptap has let go. */
#define OVERHEAD_ALLOWANCE_NS (250 * NS_PER_MS)

struct trace_settings {
	enum engine_choice engine;
	enum stack_mode stacks;
	uint64_t sample_bytes;
	double max_overhead_percent;
	uint64_t max_memory_bytes; /* 0 for a quarter of what is free */
	uint64_t interval_ns;
	uint64_t duration_ns; /* 0 for no limit */
	bool no_children;
	bool inject;
	bool no_leak_check;
	bool no_readings; /* of the heap from outside, which the ledger and the verdict need */
};

#define TRACE_SETTINGS_DEFAULT                                                                \
	{                                                                                     \
		.engine = CHOOSE_EITHER, .max_overhead_percent = 30, .interval_ns = 100000000 \
	}

struct forgetting;
struct trace;

/* Counting has begun when these return. */
struct error *trace_run(const struct trace_settings *settings, struct started_command *command,
			struct trace **out);
struct error *trace_attach(const struct trace_settings *settings, pid_t pid, struct trace **out);

/*
 * Works until timeout_ns have passed, wake_fd (unless -1) is readable, or a signal is handled.
 * Returns false once the trace is over: its targets have ended, or a limit was reached.
 * Call it again promptly, or stacks are lost.
 */
bool trace_advance(struct trace *trace, uint64_t timeout_ns, int wake_fd);

/* The trace so far, with live counts and timelines, but no sites for running images. Cheap. */
const struct profile *trace_peek(const struct trace *trace);

/* Also brings the losses and the cost up to date in trace_peek(). */
void trace_synchronize(struct trace *trace);

/* For a trace without end, which must have no_readings and no_leak_check. */
void trace_forget_ended(struct trace *trace, const struct forgetting *rule);

/*
 * Starts on a whole profile of the trace so far, unless one is under way. Another thread names its
 * frames, and then calls `done`, which owns the profile.
 */
bool trace_snapshot(struct trace *trace, void (*done)(struct profile *profile, void *context),
		    void *context);

/* Whether the command has ended while some of its descendants run on. */
bool trace_awaits_daemons(const struct trace *trace);

/*
 * Starts the search for lost blocks in the processes that still run, if there is to be one. They
 * stay traced meanwhile, so that a block that is freed is not mistaken for the next at its address.
 * trace_advance() then goes on until the search is over.
 */
void trace_start_leak_search(struct trace *trace);

/* Lets go of the targets, waits for any snapshot, and frees the trace. */
struct profile *trace_finish(struct trace *trace);
