/* One look at a process: its mappings, the allocator's blocks, its threads and its roots. */
#pragma once

#include "memory/scan/roots.h"

struct heap_snapshot {
	struct process_memory *memory;
	struct heap_listing listing;
	bool had_reader; /* else the listing has only the blocks of the request */
	const struct code_mapping
		*python; /* in the first snapshot, if its pools are listed; or NULL */
	GArray *threads; /* struct thread_sample */
	struct roots roots;
	bool has_run; /* the process is known to have run since the scan began */
};

/* deadline_ns is on this thread's CPU clock, or 0. Clear the snapshot even after a failure. */
struct error *heap_snapshot_take(const struct memory_request *request, uint64_t deadline_ns,
				 struct thread_reader *threads, struct heap_snapshot *snapshot);
void heap_snapshot_clear(struct heap_snapshot *snapshot);
/* Samples the threads again, and finds the roots anew. */
void heap_snapshot_renew_roots(struct heap_snapshot *snapshot, struct thread_reader *threads);

/* Fails if the process has gone since, or if a limit has stopped the reading. */
struct error *heap_snapshot_check(const struct heap_snapshot *snapshot);
