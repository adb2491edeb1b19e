/* Reading an allocator from outside, with no symbols. Each has a file or a folder here. */
#pragma once

#include "memory/process_memory.h"
#include "profile/memory.h"
#include "target/object.h"

/* A reader checks what it reads, and gives an obstacle rather than a guess. NULL means "cannot". */
struct allocator_reader {
	enum allocator allocator;
	/*
	 * Fills mallinfo, and claims the heap's pages with their free bytes. Those claims count
	 * only without an obstacle. HEAP_OBSTACLE_LAYOUT says that the allocator's state was not
	 * found. If the request names no allocator, one that has never been used counts as not
	 * found.
	 */
	enum heap_obstacle (*measure)(struct process_memory *memory,
				      struct memory_reading *reading);
	/* Tells the probes where a block's size is kept. `code` holds the allocator. */
	struct size_map (*find_size_map)(struct process_memory *memory,
					 const struct code_mapping *code);
};

extern const struct allocator_reader glibc_reader, jemalloc_reader;

/*
 * Measures with the reader of the request's allocator, or with the first that recognises the heap
 * if the request names none. That reader's allocator is then put into memory->request.
 */
enum heap_obstacle allocator_measure(struct process_memory *memory, struct memory_reading *reading);

/* code_mappings has the process's files, or just those with allocators. All 0 if none is found. */
struct size_map allocator_find_size_map(pid_t pid, const GArray *code_mappings);
