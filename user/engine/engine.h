/* An engine follows the target's processes, and is the source of their counts and events. */
#pragma once

#include "heap/sink.h"
#include "target/command.h"

struct engine_settings {
	struct recording *recording;
	struct started_command
		*command; /* held before its exec, for the engine to release; or NULL */
	pid_t pid;	  /* to attach to, if there is no command */
	bool follow_children;
	uint64_t max_memory_bytes;

	/* Called while the process is held just before its end, if the engine can do that. */
	void (*before_exit)(struct image *image, void *context);
	/* Called once the image's counts are final, just before recording_end_image(). */
	void (*after_exit)(struct image *image, void *context);
	void *context;
};

/* What tracing takes from the threads that it slows most, in wall-clock time. */
struct overhead_reading {
	uint64_t lost_ns;    /* in the whole trace */
	uint64_t excess_ns;  /* lost beyond the limit, and not yet made up for by quieter times */
	double recent_share; /* of the time since that excess began */
};

struct engine {
	const struct engine_operations *operations;
	int fd; /* readable when advance() has work */
};

struct engine_operations {
	/*
	 * Does a millisecond or so of work, and returns true if more is waiting. Called when fd is
	 * readable, after each SIGCHLD, and every few milliseconds. Also reaps the command.
	 */
	bool (*advance)(struct engine *engine);
	/* Whether every followed process has ended. */
	bool (*is_done)(const struct engine *engine);
	/* Brings the image's allocator, totals, histograms and overhead_ns up to date. */
	void (*read_counts)(struct engine *engine, struct image *image);
	/* Before a snapshot: read_counts() for every image, and also losses and living threads. */
	void (*synchronize)(struct engine *engine);
	/* Optional. `limit` is the share of its time that a thread may lose to tracing. */
	struct overhead_reading (*overhead)(struct engine *engine, double limit);
	/* Reads every event up to now. */
	void (*catch_up)(struct engine *engine);
	/* For a file that has probes, and that no target maps. NULL if the engine sets none. */
	void (*remove_probes)(struct engine *engine, struct object *object);
	/* Lets go of the targets, which run on, and takes the last events. */
	void (*stop)(struct engine *engine);
	void (*free)(struct engine *engine);
};

/* After a failure the command is still held. errnum is EPERM for a lack of privileges. */
struct error *bpf_engine_start(const struct engine_settings *settings, struct engine **out);
struct error *preload_engine_start(const struct engine_settings *settings, struct engine **out);
