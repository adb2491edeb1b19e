/* What is in a heap, who holds it, and what is lost. docs/scan.md describes the method. */
#pragma once

#include "memory/scan/holders.h"
#include "profile/scan.h"

struct scan_request {
	struct memory_request memory; /* budget_ns and `cancelled` end the scan with an error */
	bool stops;
	const GArray *held_threads; /* struct thread_sample: the caller keeps them from running; or
				       NULL */
	bool wants_names;
	const char *const *symbol_folders; /* or NULL */
	uint64_t max_memory_bytes;
};

struct heap_scan {
	struct process_status status; /* at the start */
	enum allocator allocator;
	uint64_t blocks[FATE_COUNT];
	uint64_t bytes[FATE_COUNT];
	enum scan_doubt doubt;	 /* why blocks are unsure, if any are */
	const char *runtime;	 /* for SCAN_DOUBT_RUNTIME */
	uint64_t unparsed_bytes; /* of heap whose blocks are in none of the figures */
	bool had_reader;	 /* else it has only the blocks of the request */
	bool was_still;		 /* the process did not run meanwhile */
	struct histogram sizes;
	const GArray *holders;	  /* struct holder */
	struct scan_names *names; /* NULL unless they were wanted */

	struct block_set *block_set;
	struct heap_graph *graph;
	struct holder_tree *tree;
};

/* Safe on any thread. errnum is ENOMEM past max_memory_bytes, and ETIME past the budget. */
struct error *heap_scan_run(const struct scan_request *request, struct heap_scan **out);
void heap_scan_free(struct heap_scan *scan);
DEFINE_AUTO(heap_scan, heap_scan_free)

/* The holder of the block that an address lies in, or NULL. */
const struct holder *heap_scan_holder_at(const struct heap_scan *scan, uint64_t address);
