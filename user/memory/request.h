/* The settings of one reading of memory, and what a trace already knows about the heap. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "profile/figures.h"

/* There may be many millions. The address has no room for the tag of an arm64 pointer. */
struct __attribute__((packed, aligned(4))) known_block {
	uint64_t address : 52;
	uint64_t size : 44;
	uint32_t site; /* any number that the caller likes */
};

struct memory_request {
	pid_t pid;
	enum allocator allocator; /* a reading replaces ALLOCATOR_NONE if it recognises the heap */

	/* Each of the rest may be left out. */
	const char *core_path;		   /* read in place of a process; pid is then 0 */
	const char *const *symbol_folders; /* where else the core's programs and libraries may be */
	uint64_t budget_ns;	    /* of CPU time; past it, the heap's figures are given up */
	uint64_t max_own_bytes;	    /* of all of heaptap's anonymous memory; likewise */
	bool skips_heap;	    /* which then counts as anonymous memory */
	bool lists_python_pools;    /* for a scan; otherwise they are roots, like any mapping */
	uint16_t python_pool_bytes; /* a scan sets it when it finds an interpreter */
	bool skips_many_descriptors;
	const atomic_bool *cancelled;
	void (*progress)(uint64_t done, uint64_t total);

	const GArray *allocator_ranges; /* struct address_range: what the allocator has mapped */
	const GArray *blocks;		/* struct known_block, in any order */
	bool has_all_blocks;
};
